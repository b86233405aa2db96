"""All that knows the paper's tables and numbers."""

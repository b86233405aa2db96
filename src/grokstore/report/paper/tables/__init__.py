"""The paper's tables, from our runs."""

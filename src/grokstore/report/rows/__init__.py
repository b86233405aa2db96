"""The summary of any group."""

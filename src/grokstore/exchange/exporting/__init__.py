"""A writer for each format that `grokstore export` offers."""

"""From the paths that a user names to labelled runs, ready for a store."""

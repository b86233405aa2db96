"""Train, store and analyse grokking runs."""

"""What is left to train, what it costs, and how results are stored."""

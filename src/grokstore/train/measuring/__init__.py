"""Running a metric over stored checkpoints."""

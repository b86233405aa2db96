"""What stands behind `RunLogger`: the run in memory, its commits, its rescue, and SIGTERM."""

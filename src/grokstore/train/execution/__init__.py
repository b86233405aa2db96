"""Worker processes, snapshots, signals and progress."""

"""Atomic commits to any HDF5 file. It knows nothing of runs."""

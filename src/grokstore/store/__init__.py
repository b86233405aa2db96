"""The HDF5 file: transactions, runs, manifests, and the cube.

The public way in is `grokstore.open`. Nothing is imported here, so that the xarray backend loads quickly.
"""

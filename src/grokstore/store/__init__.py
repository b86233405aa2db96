"""The HDF5 file: transactions, runs, manifests, the cube, import and export.

The public way in is `grokstore.open`. Nothing is imported here, so that the xarray backend loads quickly.
"""

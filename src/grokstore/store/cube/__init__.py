"""The lazy xarray view of a store."""

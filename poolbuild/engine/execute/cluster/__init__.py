"""Runs conversions on a Dask cluster. Imported only under --scheduler."""

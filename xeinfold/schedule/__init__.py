"""Dividing a pass among threads or dask tasks. Nothing here changes a bit of the result."""

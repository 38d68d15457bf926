"""Running plans: on a pool of threads, or as a dask graph."""

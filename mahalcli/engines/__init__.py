"""Running a function over a dataset's chunks: on threads here, or on a Dask cluster."""

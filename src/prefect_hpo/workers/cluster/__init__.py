"""Fits on a Dask cluster. Only `connection` can be imported without the `dask` extra."""

"""The HTTP client. It must not import NumPy, Polars or Numba."""

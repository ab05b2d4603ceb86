"""`serve`: the cache over HTTP."""

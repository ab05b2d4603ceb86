"""Bytes to arrays and back, and archives. Nothing here knows of the cache."""

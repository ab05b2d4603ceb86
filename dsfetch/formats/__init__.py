"""Bytes to arrays and back, with a folder for each family. Nothing here knows of the cache."""

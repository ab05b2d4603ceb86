"""Folders of pictures, recordings or texts, with a file for each item."""

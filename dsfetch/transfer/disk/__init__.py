"""Unfinished downloads on disk."""

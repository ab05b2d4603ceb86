"""Compression, tar, zip and safe unpacking."""

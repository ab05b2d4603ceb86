"""Bytes on disk: verified blobs, and the trees that are made from them."""

"""Datasets that are named by an address on a hub."""

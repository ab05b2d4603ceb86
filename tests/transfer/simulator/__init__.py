"""Drives the real download policy with a fake clock and modelled links."""

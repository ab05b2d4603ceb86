"""Bytes from URLs. `engine.Engine` is the way in."""

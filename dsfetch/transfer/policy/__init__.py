"""Decisions: which source is asked for which bytes, and when."""

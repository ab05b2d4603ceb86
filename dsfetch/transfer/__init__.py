"""Bytes from URLs. `scheduler.Scheduler` is the way in."""

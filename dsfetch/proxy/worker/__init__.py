"""The proxy runs in a process of its own, for `run` and `enable`."""

"""What commands share: the context of a call, cache keys, and making folders and arrays."""

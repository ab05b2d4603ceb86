"""Getting files into the store, and passing them on as they arrive."""

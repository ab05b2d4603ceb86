"""Published datasets, read as the `read` keys of their entries say."""

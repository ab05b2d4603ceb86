"""From a name or an address to an entry, and a choice of its files."""

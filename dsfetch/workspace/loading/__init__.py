"""From a name, an address or a path to the splits in it, and keeping those in the cache."""

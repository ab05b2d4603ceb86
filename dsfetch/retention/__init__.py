"""Who needs what in the cache, and the one function that deletes from it."""

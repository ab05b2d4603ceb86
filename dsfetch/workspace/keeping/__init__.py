"""Who needs what in the cache: recording it, listing it, checking it and freeing it."""

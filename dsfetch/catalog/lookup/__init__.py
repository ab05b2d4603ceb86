"""Finding registered files by URL, hash, size or name."""

"""Being a mirror: as a folder or a bucket, as one file, or as a server."""

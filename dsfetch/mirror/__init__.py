"""A mirror's layout and index, and writing one to a folder or a bucket."""

"""A dataset's folder: building it, checking it, and copying it in and out."""

"""Image files, and grids of images for previews."""

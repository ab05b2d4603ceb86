"""`import`: recognising files by their content, and reading bundles."""

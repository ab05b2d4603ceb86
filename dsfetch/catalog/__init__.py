"""What exists and where: the registry, the mirrors and the settings."""

"""Lines and numbers, for the formats that are text."""

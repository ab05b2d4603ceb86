"""`run --record`."""

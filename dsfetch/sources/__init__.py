"""An address goes in, and an entry comes out. Each service is a module, and a line of one table."""

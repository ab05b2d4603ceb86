"""A module a command. Each has EXAMPLES, `configure(parser)` and `run(args)`."""

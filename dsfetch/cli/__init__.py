"""The `dsfetch` command: the only place that prints or prompts."""

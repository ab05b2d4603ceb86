"""The program that `run` starts: its process, signals and variables."""

"""Servers, files and helpers for the tests and the benchmarks."""

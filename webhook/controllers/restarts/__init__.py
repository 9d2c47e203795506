"""Automatic restarts: which workloads are due, whose turn it is, the restart, and what is said of it."""

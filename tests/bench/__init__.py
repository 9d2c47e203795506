"""Benchmarks of the real command. Each scenario is a module whose `measure` yields figures."""

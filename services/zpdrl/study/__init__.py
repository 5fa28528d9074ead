"""Grids of runs, and their reports. Only the workers and the estimates load torch."""

"""Reaching a registry: finding or starting one, calls with retries, and showing that a run is alive."""

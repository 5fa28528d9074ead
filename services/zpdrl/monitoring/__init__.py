"""A process's logs, metrics, health and memory."""

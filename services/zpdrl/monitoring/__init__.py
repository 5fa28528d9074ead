"""What the registry's and the learner's processes share: logs, metrics, health and the allocator's settings."""

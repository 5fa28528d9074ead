"""What the registry and the learner show an operator: logs, metrics and health."""

"""What attaches to the training loop from outside: logs, recording, evaluation, checkpoints and stopping."""

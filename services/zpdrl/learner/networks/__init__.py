"""PyTorch modules: encoders of observations, layers, and the networks that algorithms train."""

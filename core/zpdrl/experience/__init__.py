"""Steps, from the environment to a batch: layouts, the frame codec, replay and n-step rows. NumPy, with no I/O."""

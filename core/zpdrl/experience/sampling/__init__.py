"""From stored chunks to a batch: the index of steps, n-step rows, blending, priorities and decoding."""

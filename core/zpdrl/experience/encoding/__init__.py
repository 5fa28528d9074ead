"""From steps to stored chunks: the frame codec, the packer, plain tensors, and the checks of all those."""

"""What makes an update fast: the device and its precision, threads, captured kernels and CUDA streams."""

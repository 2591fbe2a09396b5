"""What runs the kernel dialect: the CPU, CUDA, or the references."""

"""The passes on the kernel dialect."""

"""From IR to the kernel dialect: fusion, lowering, and the passes on the dialect."""

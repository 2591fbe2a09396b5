"""What a run needs on any device: its inputs, parameters and results."""

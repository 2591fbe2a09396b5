"""How each op is lowered on any device: its shape in symbolic sizes, its checks, and its launches."""

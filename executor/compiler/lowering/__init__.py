"""Lowering: from the IR to the kernel dialect. `rules/` says what becomes of each op."""

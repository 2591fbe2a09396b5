"""The `fused.*` ops, and the passes that make them for the CPU and the GPU. Each rewrite is a named pattern."""

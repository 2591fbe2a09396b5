"""What several tools share: array files, the terminal, and timing. Nothing here is public."""

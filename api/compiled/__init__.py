"""Models that are compiled ahead of time. docs/deploying.md describes their use, and docs/architecture.md the file."""

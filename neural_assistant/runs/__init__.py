"""A run's directory: its manifest, checkpoints and migrations."""

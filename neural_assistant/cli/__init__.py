"""The `neural-assistant` command."""

"""A command's console and signals."""

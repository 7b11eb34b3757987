"""Dialogues and their text, and the rules for actions. Nothing here imports JAX."""

"""Batched search over a network's outputs, and the choice among samples."""

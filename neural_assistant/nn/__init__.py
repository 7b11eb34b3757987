"""Layers, attention kernels and losses that the models share."""

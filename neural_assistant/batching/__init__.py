"""Batches, length buckets, and data sets that stay on the device."""

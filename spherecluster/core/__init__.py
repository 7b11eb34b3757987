"""Rows on devices, and the precision, loops, sharding and compilation that operate on them."""

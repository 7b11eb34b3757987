"""The module from which spherecluster 0.1.7 exported `sample_vMF`."""

from spherecluster.sampling import sample_vMF

__all__ = ["sample_vMF"]

"""Clustering on the unit sphere: spherical k-means and von Mises-Fisher mixtures in JAX.

The scikit-learn estimators call pure, compiled functions, which are also public: `as_rows` prepares
the data for those in `seeding`, `kmeans`, `minibatch` and `mixture`.

Axes in shape annotations: N rows (of one device, inside a sharded function), B rows of a block, K
clusters and D features.
"""

import lazy_loader

# The names are in __init__.pyi, and load on first use: labelling datetimes needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""K-means for dense rows on a GPU or TPU, in static shapes."""

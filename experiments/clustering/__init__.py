"""Code shared by the `clustering_*` and `datetime_senses` scripts."""

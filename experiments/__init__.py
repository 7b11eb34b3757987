"""Scripts that produce the results in the docs; run each with `python -m experiments.NAME`."""

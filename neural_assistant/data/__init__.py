"""Corpus readers: MultiWOZ, the published benchmarks and chat files."""

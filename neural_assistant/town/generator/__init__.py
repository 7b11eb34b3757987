"""Generates synthetic dialogues that are consistent with a KB."""

"""Generates the tables and plots of the docs from result files."""

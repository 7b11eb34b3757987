"""Readers and writers of users' files, and the limits on their size."""

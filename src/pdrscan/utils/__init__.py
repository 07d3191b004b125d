"""Filesystem, hashing, table, executor and progress utilities."""

"""Caching, sampling and augmentation of training data."""

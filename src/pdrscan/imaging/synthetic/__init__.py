"""Synthetic lesions, degradations and non-fundus images."""

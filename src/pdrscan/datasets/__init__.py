"""Labels, masks and splits."""

"""The segmentation and classification training tasks."""

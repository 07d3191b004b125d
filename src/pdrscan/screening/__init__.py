"""From photographs to results."""

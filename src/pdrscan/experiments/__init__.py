"""The study: its arms, their comparison and the results."""

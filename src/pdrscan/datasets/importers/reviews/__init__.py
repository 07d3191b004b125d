"""Exporting graders' readings from a run into a data set."""

"""The run directory and its databases."""

"""Importers that convert other layouts to a data set."""

"""Errors, array types, label enums, and result and annotation types."""

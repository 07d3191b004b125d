"""Structured pruning of trained networks, and recovery by self-distillation."""

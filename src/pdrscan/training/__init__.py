"""Recipes, networks, the training loop and model export."""

import os

# Huge pages make a CPU training step about a fifth faster. PyTorch reads this at its first tensor.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

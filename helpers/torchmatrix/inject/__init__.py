"""Hooks that start with any Python process: simulated GPUs. They import torch only once the process does."""

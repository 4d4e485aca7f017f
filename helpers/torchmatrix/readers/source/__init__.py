"""Reads a user's code and configs into facts. Nothing in them is run or imported."""

"""Chooses what runs in which cells, and keeps the results."""

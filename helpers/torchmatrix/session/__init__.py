"""Runs one job, pytest or a command, in one cell."""

"""Finds the release at which a script or a scenario changes."""

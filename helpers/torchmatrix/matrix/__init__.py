"""Loads the declared data: versions, locks, known issues and regressions."""

"""Runs the user's training command on two sides, and has the traces judged. docs/compare.md explains the method."""

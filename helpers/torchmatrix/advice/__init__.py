"""Answers questions about a stack, offline."""

"""Reads users' files into typed records."""

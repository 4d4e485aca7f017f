"""Runs a user's command so that it cannot change their files or reach the network. docs/compare.md describes it."""

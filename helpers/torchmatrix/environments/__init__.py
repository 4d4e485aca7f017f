"""Locks and installs cells. The only part that uses the network."""

"""Generates programs from a library's API, runs them, and shrinks those that show a change or a fault."""

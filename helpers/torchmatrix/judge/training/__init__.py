"""Two traces of a training command in, their first difference out. docs/compare.md states the rule for users."""

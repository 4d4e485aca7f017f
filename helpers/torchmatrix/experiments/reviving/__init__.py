"""`check --install`: tries a whole file, and finds the fewest added pins with which it works again."""

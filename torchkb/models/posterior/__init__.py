"""The fitted posterior as a value, and ways to read it."""

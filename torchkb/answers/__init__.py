"""What an engine's results say. Nothing here changes it."""

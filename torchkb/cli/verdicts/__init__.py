"""A study's answer in words."""

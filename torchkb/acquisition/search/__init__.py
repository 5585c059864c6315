"""Regions, and the search for an acquisition function's maximum over one."""

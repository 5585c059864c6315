"""Points, results and the layout of their columns."""

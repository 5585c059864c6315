"""From files to cells, and from cells to columns with roles."""

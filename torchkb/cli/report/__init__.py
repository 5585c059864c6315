"""`torchkb report`."""

"""Learning the hyperparameters and the window."""

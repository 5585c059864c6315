"""Solving for the latent at given hyperparameters."""

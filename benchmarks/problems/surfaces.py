"""Synthetic results for the benchmarks of speed and scale."""

import torch


def rate(X):
    """A bump with ripples on the unit cube, with rates from about 0.05 to 0.9."""
    bump = (X - 0.4).square().mean(-1)
    return torch.sigmoid(2 - 18 * bump + torch.sin(6 * X[..., 0]) * X[..., -1])


def uniform(n, d=6, seed=0, device="cpu", dtype=torch.float64):
    generator = torch.Generator(device).manual_seed(seed)
    return torch.rand(n, d, generator=generator, device=device, dtype=dtype)


def results(n, d=6, seed=0, device="cpu"):
    """One trial at each of `n` random points."""
    draws = uniform(n, d + 1, seed, device)
    X = draws[:, :d].contiguous()
    return X, (draws[:, d] < rate(X)).double()

"""The information gain γ = ½ log det(I + K / ridge) of a design, and its greedy maximum."""

from typing import Any

import torch
from torch import Tensor

from torchkb.bandits.kernels import gram
from torchkb.bandits.regression import Regression
from torchkb.models.prior.user_kernel import KernelLike
from torchkb.numerics.checks import positive, whole
from torchkb.tables import as_real


def information_gain(kernel: KernelLike, arms: Any, pulls: Any, ridge: float = 1.0) -> Tensor:
    """The realised gain of `K` or `R x K` `pulls` of `K x d` or `R x K x d` `arms`, in nats."""
    ridge = positive("ridge", ridge)
    arms = as_real("arms", arms)
    pulls = as_real("pulls", pulls).to(arms)
    if pulls.shape[-1:] != arms.shape[-2:-1] or not (pulls >= 0).all():
        raise ValueError(f"pulls must hold a non-negative count for each of {arms.shape[-2]} arms")
    precision = torch.atleast_2d(pulls) / ridge
    gain = Regression(gram(kernel, arms), precision, torch.zeros_like(precision)).information
    return gain.reshape(pulls.shape[:-1])


def greedy_information_gain(
    kernel: KernelLike, arms: Any, horizon: int, ridge: float = 1.0
) -> Tensor:
    """The gain after 1, …, `horizon` trials that each go to the most uncertain of `K x d` arms.

    The gain is submodular, so the maximum γ_T over all designs lies between this and 1 / (1 − 1/e)
    times this (Srinivas et al. 2010).
    """
    horizon, ridge = whole("horizon", horizon, 1), positive("ridge", ridge)
    arms = as_real("arms", arms)
    if arms.ndim != 2:
        raise ValueError(f"arms must be K x d, got shape {tuple(arms.shape)}")
    covariance, variances = gram(kernel, arms).clone(), arms.new_empty(horizon)
    for t in range(horizon):
        variances[t], arm = covariance.diagonal().max(0)
        column = covariance[arm] / (variances[t] + ridge).sqrt()
        covariance.addr_(column, column, alpha=-1)
    return torch.log1p(variances / ridge).cumsum(0) / 2

"""The success rate at some points, with its interval."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.inference.nonnegative import MARGIN
from torchkb.models.likelihoods.rate import Rate
from torchkb.models.stated.mixture import Mixture
from torchkb.numerics.checks import probability
from torchkb.numerics.links import Link
from torchkb.numerics.memory import rows_per_chunk
from torchkb.numerics.normal_mixture import NormalMixture


class Prediction(NamedTuple):
    """The success rate at each point: its mean, a credible interval, and the trials it is worth."""

    mean: Tensor
    lower: Tensor
    upper: Tensor
    effective_trials: Tensor


def mean_rate(rate: Rate, latent: NormalMixture) -> Tensor:
    """The mean success rate (`batch x n`), from the latent's `batch x n x k` marginals."""
    weights, m, v = (part.movedim(-1, 0) for part in latent)
    return (weights * rate.mean(m, v)).sum(0)


def predict(
    mixture: Mixture,
    X: Tensor,
    coverage: float,
    interval_variance: Callable[..., Tensor] | None = None,
) -> Prediction:
    """The rate at `batch x n x d` points. For `interval_variance`, see `Hyperparameters`."""
    z = -NormalDist().inv_cdf((1 - probability("coverage", coverage, closed=False)) / 2)
    rate, parts = mixture.rate, []
    max_log_trials = math.log(torch.finfo(X.dtype).max) - 1
    # The latent is monotone only within `MARGIN` standard deviations of its mean.
    has_direction = mixture.doubts and mixture.doubts.tried.has_direction
    reach = MARGIN if has_direction and z < MARGIN else math.inf
    for chunk in X.split(rows_per_chunk(64 * mixture.weights.shape[:-1].numel(), X), -2):
        latent = mixture.at(chunk)
        mean = mean_rate(rate, latent)
        m, v = latent.m[..., 0], latent.v[..., 0]  # of the fitted shape
        quantiles = latent.quantiles(m.new_tensor([-z, -1, 0, 1, z]), reach)
        low, below, median, above, high = quantiles.unbind(-1)
        worth = rate.log_effective_trials(median, ((above - below) / 2).square())
        # Each end is that of the Gaussian with the same median and quantile.
        variances = [((end - median) / z).square() for end in (low, high)]
        if interval_variance is not None:
            variances = [interval_variance(mixture.fitted, chunk, m, v)] * 2
        lower, upper = (
            rate.quantile(median, variance, m.new_tensor(end))
            for variance, end in zip(variances, (-z, z), strict=True)
        )
        # Far in a tail, a small chance of a large rate puts the mean beyond the quantile.
        ends = lower.minimum(mean), upper.maximum(mean)
        parts.append(torch.stack([mean, *ends, worth.clamp(max=max_log_trials).exp()]).to(X.dtype))
    return Prediction(*torch.cat(parts, -1))


def beating(link: Link, latent: Tensor, epsilon: float) -> Tensor:
    """The latent whose rate is `epsilon` above that of this one. It may be infinite."""
    return link.inverse((link(latent) + epsilon).clamp(max=1))

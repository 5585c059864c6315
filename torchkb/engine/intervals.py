"""Intervals that allow for the prior itself being somewhat wrong.

A real surface is no draw from the prior. If it is smoother, the best of many estimates is
flattered; if its peak is sharper, that is underrated. Both errors are largest where the mean still
leans on the prior's scale. So that scale is taken as uncertain, and its effect on the mean is added
to the covariance, to first order (Garnett, Osborne and Hennig 2014). Where results settle the rate,
it adds nothing.
"""

from statistics import NormalDist
from typing import NamedTuple

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from torchkb.models import BernoulliGP, Prediction

_DOUBT = 1.4  # the standard deviation of the scale's logarithm; chosen by coverage on the boxes
_GRID = 256  # quantiles of each latent, for the distribution of a difference of rates


class Improvement(NamedTuple):
    """A gain in the rate: its mean, a credible interval, and the chance that it is above 0."""

    mean: float
    lower: float
    upper: float
    probability: float


def predict(model: BernoulliGP, X: Tensor, coverage: float) -> Prediction:
    """The model's prediction at `n x d` points, with a wider interval."""
    own, belief = model.predict(X, coverage), model.belief()
    m, v = belief.marginals(X)
    z = -NormalDist().inv_cdf((1 - coverage) / 2)
    reach = z * (v + _lean(model, X, m).square()).sqrt()
    return own._replace(lower=belief.link(m - reach), upper=belief.link(m + reach))


@torch.no_grad()
def improvement(model: BernoulliGP, new: Tensor, old: Tensor, coverage: float) -> Improvement:
    """The rate at `new` (`d`) less that at `old`."""
    if torch.equal(new, old):
        return Improvement(0.0, 0.0, 0.0, 0.0)
    belief, X = model.belief(), torch.stack([new, old])
    m, covariance = belief.joint(X)
    mean, lean = -belief.link.mean(m, covariance.diagonal()).diff(), _lean(model, X, m)
    root = psd_safe_cholesky(covariance.addr(lean, lean))
    z = torch.special.ndtri((torch.arange(_GRID, dtype=m.dtype, device=m.device) + 0.5) / _GRID)
    gains = -belief.link(m + torch.cartesian_prod(z, z) @ root.mT).diff()
    lower, upper = gains.quantile(m.new_tensor([1 - coverage, 1 + coverage]) / 2).tolist()
    chance = torch.special.ndtr(-m.diff() / root.diff(dim=0).norm())
    return Improvement(float(mean), lower, upper, float(chance))


def _lean(model: BernoulliGP, X: Tensor, m: Tensor) -> Tensor:
    return model.belief().bolder(_DOUBT).marginals(X)[0] - m

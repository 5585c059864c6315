"""The posterior of the success rate, from that of the latent.

The rate is floor + (ceiling − floor) · link(g). The floor is the chance that a trial succeeds
whatever the setting, and only failures are evidence against it: −log(1 − floor) has the posterior
Gamma(½, failures + a few). The ceiling is its mirror image. So however far the latent is
extrapolated, no rate is known to be nearer to 0 or 1 than all the trials together could show.
"""

from copy import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad
from torch.special import ndtr, ndtri

from torchkb.numerics.bounded_link import BoundedLink
from torchkb.numerics.links import Link

_NODES = 65


class Rate:
    """The rate's posterior. Its methods take the latent's means and variances, `b x q`.

    Args:
        link: The link.
        exposures: The rate parameters (`batch x 1`) of the floor's Gamma and of the ceiling's.
            Without them the floor is 0 and the ceiling 1.

    Attributes:
        floor: The floor's posterior mean.
        span: The posterior mean of the ceiling less the floor.
    """

    _reach: float | None = None

    def __init__(self, link: Link, exposures: tuple[Tensor, Tensor] | None = None) -> None:
        self.link, self.exposures = link, exposures
        self.floor: Any = 0.0 if exposures is None else _mean_chance(exposures[0])
        self.span: Any = 1.0 if exposures is None else 1 - self.floor - _mean_chance(exposures[1])

    def __call__(self, g: Tensor) -> Tensor:
        """The mean rate at a known latent."""
        return self.floor + self.span * self.link(g)

    def log_at(self, logit: Tensor) -> Tensor:
        """The logarithm of the mean rate, where the link's value has these log odds."""
        if self.exposures is None:
            return logsigmoid(logit)
        return (self.floor + self.span * logit.sigmoid()).log()

    def flipped(self) -> "Rate":
        """The failure rate, as a function of the negated latent."""
        return Rate(self.link, self.exposures and (self.exposures[1], self.exposures[0]))

    def winsorised(self, reach: float) -> "Rate":
        """A copy whose `mean` clips the latent to `reach` standard deviations from its mean."""
        rate = copy(self)
        rate._reach = reach  # noqa: SLF001
        return rate

    def mean(self, m: Tensor, v: Tensor) -> Tensor:
        if self._reach is None:
            return self.floor + self.span * self.link.mean(m, v)
        z = torch.linspace(-self._reach, self._reach, _NODES, dtype=m.dtype, device=m.device)
        weights = pad(ndtr((z[1:] + z[:-1]) / 2), (1, 0)).diff(append=z.new_ones(1))
        rates = self.link(m.unsqueeze(-1) + v.sqrt().unsqueeze(-1) * z)
        return self.floor + self.span * (rates @ weights)

    def variance(self, m: Tensor, v: Tensor) -> Tensor:
        return self.span**2 * self.link.variance(m, v) + self._variance_of_ends(m, v)

    def quantile(self, m: Tensor, v: Tensor, z: Tensor) -> Tensor:
        """The quantile at the probability Φ(z). Above the median it is set by the floor."""
        if self.exposures is None:
            return self.link(m + z * v.sqrt())
        above = -(-self._hazard(m, v, z.abs(), self.exposures[0])).expm1()
        below = (-self._hazard(-m, v, z.abs(), self.exposures[1])).exp()
        # The floor only widens an interval: no results can show that it is above 0.
        return torch.where(z > 0, above, below)

    def log_effective_trials(self, m: Tensor, v: Tensor) -> Tensor:
        """The logarithm of the trials at one point that would say as much about its rate."""
        log_trials = -v.log() - self.link.moments(m, v)[1]
        if self.exposures is None:
            return log_trials
        of_one_trial = self.mean(m, v) * self.flipped().mean(-m, v)
        return -torch.logaddexp(-log_trials, (self._variance_of_ends(m, v) / of_one_trial).log())

    def _hazard(self, m: Tensor, v: Tensor, z: Tensor, exposure: Tensor) -> Tensor:
        """A quantile of −log(1 − rate), which is a sum of the latent's part and the floor's.

        Their distances from their medians are squared and added (Newcombe 1998).
        """
        middle, high = -self.link.log_rate(-m), -self.link.log_rate(-m - z * v.sqrt())
        floor_middle = _gamma_above(torch.full_like(z, 0.5), exposure)
        floor_high = _gamma_above(ndtr(-z), exposure)
        distance = ((high - middle).square() + (floor_high - floor_middle).square() + 1e-300).sqrt()
        return middle + floor_middle + distance

    def _variance_of_ends(self, m: Tensor, v: Tensor) -> Any:
        if self.exposures is None:
            return 0.0
        share, (floor, ceiling) = self.link.mean(m, v), self.exposures
        return (((1 - share) / floor).square() + (share / ceiling).square()) / 2


class BoundedRate(Rate):
    """A `Rate` that is scaled to lie between the known ends of a `BoundedLink`."""

    def __init__(self, link: BoundedLink, exposures: tuple[Tensor, Tensor] | None) -> None:
        super().__init__(link.base, exposures)
        self._bounded, self._share = link, Rate(link.base, exposures)
        self.floor, self.span = link.floor + link.span * self.floor, link.span * self.span

    def log_at(self, logit: Tensor) -> Tensor:
        return logsigmoid(logit)

    def flipped(self) -> "BoundedRate":
        return BoundedRate(self._bounded.mirrored(), self._share.flipped().exposures)

    def quantile(self, m: Tensor, v: Tensor, z: Tensor) -> Tensor:
        return self._bounded.floor + self._bounded.span * self._share.quantile(m, v, z)

    def log_effective_trials(self, m: Tensor, v: Tensor) -> Tensor:
        return (self.mean(m, v) * self.flipped().mean(-m, v) / self.variance(m, v)).log()

    def _variance_of_ends(self, m: Tensor, v: Tensor) -> Any:
        return self._bounded.span**2 * super()._variance_of_ends(m, v)


def _mean_chance(exposure: Tensor) -> Tensor:
    """E[1 − e^−h] for h ~ Gamma(½, exposure)."""
    return -(-exposure.reciprocal().log1p() / 2).expm1()


def _gamma_above(chance: Tensor, exposure: Tensor) -> Tensor:
    """What Gamma(½, exposure) exceeds with that chance. It is z² / (2 · exposure)."""
    return ndtri(chance / 2).square() / (2 * exposure)

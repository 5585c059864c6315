"""Successes in some trials."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.likelihoods.likelihood import Likelihood, Runs
from torchkb.models.likelihoods.rate import Rate
from torchkb.numerics.checks import check_successes
from torchkb.numerics.links import LINKS, Expected, Link

#: The floor's prior is worth so many failures, and the ceiling's so many successes.
_PRIOR_TRIALS = 10.0


@dataclass(frozen=True)
class Binomial(Likelihood):
    """The statistics of s successes in n trials are s, n, 1, n² and s² / n.

    Log likelihoods leave out the binomial coefficient, so counts equal the trials that they sum.

    Attributes:
        fractional: Successes may be totals of scores in [0, 1], such as draws at a half.
        saturates: The rate levels off at an unknown floor above 0 and an unknown ceiling below 1.
    """

    link_name: str = "logit"
    fractional: bool = False
    saturates: bool = False

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    def statistics(self, outcomes: Tensor, trials: Tensor, name: str = "Y") -> Tensor:
        check_successes(name, outcomes, trials, self.fractional)
        runs, squares = trials.sign(), outcomes.square() / trials.clamp(min=1)
        return torch.stack([outcomes, trials, runs, trials.square(), squares], -1)

    def log_prob(self, g: Tensor, statistics: Tensor) -> Tensor:
        successes, trials = statistics[..., :1], statistics[..., 1:2]
        return successes * self.link.log_rate(g) + (trials - successes) * self.link.log_miss(g)

    def expected(self, m: Tensor, v: Tensor, statistics: Tensor) -> Expected:
        return self.link.expected(m, v, statistics[..., 0], statistics[..., 1])

    def own_estimate(self, statistics: Tensor) -> Tensor:
        return self.link.inverse(_smoothed_rate(statistics))

    def runs(self, statistics: Tensor) -> Runs:
        successes, trials, runs, squared_trials, squares = statistics.unbind(-1)
        rate, total = _smoothed_rate(statistics), trials.clamp(min=1)
        variance, degrees = rate * (1 - rate), (runs - 1).relu()
        information = self.link.slope(self.own_estimate(statistics)).square() / variance
        excess = (trials - squared_trials / total - degrees).relu()
        return Runs(
            concentration=(squared_trials - trials) / total.square(),
            chi_square=(squares - successes.square() / total).relu() / variance,
            degrees=degrees,
            sensitivity=information * excess / degrees.clamp(min=1),
        )

    def rate(self, statistics: Tensor) -> Rate:
        if not self.saturates:
            return Rate(self.link)
        successes, trials = statistics[..., :2].sum(-2, keepdim=True).unbind(-1)
        return Rate(self.link, (trials - successes + _PRIOR_TRIALS, successes + _PRIOR_TRIALS))


def _smoothed_rate(statistics: Tensor) -> Tensor:
    return (statistics[..., 0] + 0.5) / (statistics[..., 1] + 1)

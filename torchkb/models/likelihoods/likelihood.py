"""The shape of a likelihood: one kind of outcome, and what it says about the latent."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from torchkb.models.likelihoods.rate import Rate
from torchkb.numerics.links import Expected, Link


class Runs(NamedTuple):
    """How the runs that were merged into each row agree. All are `batch x n`.

    Attributes:
        concentration: The share of one run's noise variance that is left in the merged row.
        chi_square: Pearson's statistic between the row's runs, with so many `degrees` of freedom.
        sensitivity: Run noise of variance s² multiplies its mean by 1 + s² · this.
    """

    concentration: Tensor
    chi_square: Tensor
    degrees: Tensor
    sensitivity: Tensor


class Likelihood(ABC):
    """A frozen dataclass. It reads a row through `statistics`: `batch x n x k` float64 numbers.

    These add when results at one point are merged. The first two are successes and trials.
    """

    #: If not, a site's precision may be negative, and expectation propagation is not used.
    is_log_concave: ClassVar[bool] = True

    @property
    @abstractmethod
    def link(self) -> Link:
        """From the latent to the success rate."""

    @abstractmethod
    def statistics(self, outcomes: Tensor, trials: Tensor, name: str = "Y") -> Tensor:
        """Of `batch x n` results, or an error with their `name` and the first of another kind."""

    @abstractmethod
    def log_prob(self, g: Tensor, statistics: Tensor) -> Tensor:
        """The log likelihood of each row at each of its k latents: `batch x n x k`."""

    @abstractmethod
    def expected(self, m: Tensor, v: Tensor, statistics: Tensor) -> Expected:
        """Each row's log likelihood, slope and negated curvature, averaged over N(m, v)."""

    @abstractmethod
    def own_estimate(self, statistics: Tensor) -> Tensor:
        """A finite estimate of each row's latent from that row alone, `batch x n`."""

    @abstractmethod
    def runs(self, statistics: Tensor) -> Runs:
        """How the runs within each row agree."""

    @abstractmethod
    def rate(self, statistics: Tensor) -> Rate:
        """The success rate as a function of the latent, given all rows."""


def first_sites(likelihood: Likelihood, statistics: Tensor) -> Tensor:
    """Sites from the outcomes alone, expanded around each row's own estimate."""
    g = likelihood.own_estimate(statistics)
    _, slope, curvature = likelihood.expected(g, torch.zeros_like(g), statistics)
    return torch.cat([curvature.relu(), slope + curvature.relu() * g], -1)

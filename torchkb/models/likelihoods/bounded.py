"""Successes in some trials, of which some are guesses or lapses."""

from dataclasses import dataclass

from torch import Tensor

from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.likelihoods.rate import BoundedRate, Rate
from torchkb.numerics.bounded_link import BoundedLink
from torchkb.numerics.links import LINKS


@dataclass(frozen=True)
class BoundedBinomial(Binomial):
    """The rate lies between a known `floor` and `ceiling`. The defaults suit a two-way choice.

    A success where the latent is low is a guess, and says nothing about how low it is. So the log
    likelihood is convex there, and a site's precision may be negative.
    """

    floor: float = 0.5
    ceiling: float = 0.98
    is_log_concave = False

    @property
    def link(self) -> BoundedLink:
        return BoundedLink(LINKS[self.link_name], self.floor, self.ceiling)

    def own_estimate(self, statistics: Tensor) -> Tensor:
        successes, trials, link = statistics[..., 0], statistics[..., 1], self.link
        beyond_guesses = ((successes - self.floor * trials) / link.span).relu().minimum(trials)
        return link.base.inverse((beyond_guesses + 0.5) / (trials + 1))

    def rate(self, statistics: Tensor) -> Rate:
        return BoundedRate(self.link, super().rate(statistics).exposures)

"""A plain yes or no, which may have a known floor and ceiling."""

import math
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.likelihoods.bounded import BoundedBinomial
from torchkb.models.outcomes.outcome import Outcome, Reference
from torchkb.models.prior.specification import Specification
from torchkb.numerics.checks import probability
from torchkb.numerics.kl import bernoulli_kl


@dataclass(frozen=True, kw_only=True)
class YesNo(Outcome):
    """A yes or no whose rate lies between a known `floor` and `ceiling`.

    The floor is the chance of success by guessing: ½ in a forced choice between two. The ceiling
    is 1 less the chance of a lapse.

    Example:
        >>> YesNo(floor=0.5, ceiling=0.98)
        YesNo(floor=0.5, ceiling=0.98)
    """

    floor: float = 0.0
    ceiling: float = 1.0
    kind = "yes_no"

    def __post_init__(self) -> None:
        for name in ("floor", "ceiling"):
            object.__setattr__(self, name, probability(name, getattr(self, name)))
        if self.floor >= self.ceiling:
            raise ValueError(f"floor must be below ceiling, not {self.floor} and {self.ceiling}.")

    def declare(
        self,
        specification: Specification,
        maximize: bool = True,
        reference: Reference | None = None,
    ) -> Specification:
        if self == YesNo():
            return specification
        unbounded = specification.likelihood
        assert isinstance(unbounded, Binomial)
        ends = (self.floor, self.ceiling) if maximize else (1 - self.ceiling, 1 - self.floor)
        bounded = BoundedBinomial(**asdict(unbounded), floor=ends[0], ceiling=ends[1])
        return replace(specification, likelihood=bounded)

    def check_target(self, target: float) -> None:
        if not self.floor < target < self.ceiling:
            raise ValueError(
                f"The rate lies between the floor {self.floor:g} and the ceiling "
                f"{self.ceiling:g}, so it never crosses the target {target:g}."
            )

    def contradiction(
        self, successes: Tensor, trials: Tensor, level: float
    ) -> tuple[str, str] | None:
        """Each setting is tested, and so are all together, by Chernoff's bound."""
        successes, trials = (torch.cat([each, each.sum(0, True)]) for each in (successes, trials))
        rates = successes / trials
        nearest = rates.clamp(self.floor, self.ceiling)
        surprise, worst = (trials * bernoulli_kl(rates, nearest)).max(0)
        if surprise < math.log(len(rates) / level):
            return None
        limit = "floor" if rates[worst] < self.floor else "ceiling"
        return limit, (
            f"The results contradict the {limit} of {float(nearest[worst]):g}: "
            f"{float(successes[worst]):,.0f} of {float(trials[worst]):,.0f} trials succeeded. "
            "Estimates keep to it all the same, so they may be wrong. Check how outcomes are "
            f"recorded, or tell them to a study without that {limit}."
        )

"""Settings whose rates have little to do with their neighbours'."""

from dataclasses import dataclass

import torch

from torchkb.models.data.layout import Input
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.effects.rows import SameSetting
from torchkb.models.prior.hyperpriors import Hyperprior
from torchkb.models.prior.terms import Nugget, Term

#: The standard deviation of a departure from the prior's shape, in log odds.
DEPARTURE = 2.5


@dataclass(frozen=True)
class Exceptions(Effect):
    """So large an effect at each distinct setting that its rate rests on its own trials.

    Attributes:
        columns: The columns that hold the setting, or None for all.
    """

    columns: tuple[int, ...] | None = None

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {}

    def build(self, given: Given) -> Term | Nugget:
        ones = torch.ones_like(given["relevance"][..., 0])
        variance = DEPARTURE**2 * given.likelihood.link.unit_variance * ones
        if self.columns is None and not given.observations.covariates:
            return Nugget(untried=variance, setting=variance)
        columns = slice(None) if self.columns is None else [*self.columns]
        return SameSetting(variance, columns)

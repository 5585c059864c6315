"""How strongly the other cuts of a measured value follow the odds of success."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import Loading


@dataclass(frozen=True)
class CutLoading(Effect):
    """A factor on the latent below the threshold, and another above it.

    How badly a trial fails often depends less on the setting than whether it does. The cuts have
    most of the rows, so without this they would flatten the success rate too.
    """

    factors: Hyperprior = LogNormal(0.8, 0.6, count=2, in_log_odds=False)
    covariate = "cut"

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"loading": self.factors}

    def build(self, given: Given) -> Loading:
        below, above = given["loading"].unbind(-1)

        def factor(points: Points) -> Tensor:
            cut = points.covariates["cut"]
            return torch.where(cut < 0, below, torch.where(cut > 0, above, 1.0))

        return Loading(factor)

    def in_a_prediction(self, observed: Tensor) -> Tensor:
        return observed.new_zeros(*observed.shape[:-1], 1)

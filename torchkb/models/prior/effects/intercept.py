"""The base rate."""

from dataclasses import dataclass

import torch

from torchkb.models.data.layout import Input
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import Basis


@dataclass(frozen=True)
class Intercept(Effect):
    """A constant.

    Its prior is as wide as the slopes' effect at a corner, and its size has a heavy tail. So the
    model explains failures in one place by a low base rate, not by a steep rise to the far side.
    """

    size: Hyperprior = LogNormal(6.5, 0.5)

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"intercept": self.size}

    def build(self, given: Given) -> Basis:
        return Basis(lambda points: torch.ones_like(points.X[..., :1]), given["intercept"].square())

"""What two inputs do together."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input, Layout
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.effects.main_effects import AMPLITUDE
from torchkb.models.prior.hyperpriors import Gamma, Hyperprior
from torchkb.models.prior.terms import PointMap, Term


@dataclass(frozen=True)
class Pairs(Effect):
    """A coefficient on the product of every two columns. `size` is in units of the amplitude."""

    amplitude: Hyperprior = AMPLITUDE
    size: Hyperprior = Gamma(2.6, 0.6, in_log_odds=False)

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"amplitude": self.amplitude, "pairs": self.size}

    def build(self, given: Given) -> Term:
        return Products(given.layout, given["amplitude"] * given["pairs"] * given.weights)


@dataclass(frozen=True, eq=False)
class Products(Term):
    """The kernel (Σ weight · u u′)², with `batch x 1 x d` weights."""

    layout: Layout
    weights: Tensor

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        right = (self._centred(Z) * self.weights).mT.to(dtype)
        return lambda points: (self._centred(points).to(dtype) @ right).square()

    def variance(self, points: Points) -> Tensor:
        return (self._centred(points).square() @ self.weights.mT).square().squeeze(-1)

    def random_features(self, count: int, width: int) -> PointMap:
        """The product of two random projections has the squared inner product as its covariance."""
        count //= 4
        first, second = torch.randn_like(self.weights.new_empty(2, self.weights.shape[-1], count))

        def features(points: Points) -> Tensor:
            u = self._centred(points) * self.weights.sqrt()
            return (u @ first) * (u @ second) / math.sqrt(count)

        return features

    def _centred(self, points: Points) -> Tensor:
        return points.derived(self.layout.centred)

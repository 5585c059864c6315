"""A surface with no smoothness, which may have steps, flat tops and kinks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input, Layout
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import PointMap, Term
from torchkb.numerics.matern import matern_features

_ROUNDED = 1e-6  # the distance below which the kernel's cusp is rounded, so that it has a slope


@dataclass(frozen=True)
class Rough(Effect):
    """A Matérn-½ process. Between two results its mean neither overshoots nor follows a trend."""

    size: Hyperprior = LogNormal(1.5, 1.0)
    lengthscale: Hyperprior = LogNormal(0.5, 0.7, in_log_odds=False)

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"rough": self.size, "rough_lengthscale": self.lengthscale}

    def build(self, given: Given) -> Term:
        # The root's slope is infinite at the weight of a constant column.
        stretch = (given.shares * given.layout.main_lengths + 1e-300).sqrt()
        return Exponential(given.layout, stretch / given["rough_lengthscale"], given["rough"])


@dataclass(frozen=True, eq=False)
class Exponential(Term):
    """The kernel size² · exp(−distance). Tensors are `batch x 1 x k`."""

    layout: Layout
    inverse_lengthscale: Tensor
    size: Tensor

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        z = self._stretched(Z)
        their_norms = z.square().sum(-1).unsqueeze(-2) + _ROUNDED**2

        def block(points: Points) -> Tensor:
            x = self._stretched(points)
            squares = x.square().sum(-1, keepdim=True) - 2 * x @ z.mT + their_norms
            distances = squares.clamp(min=_ROUNDED**2).sqrt() - _ROUNDED
            return (self.size.square() * distances.neg().exp()).to(dtype)

        return block

    def variance(self, points: Points) -> Tensor:
        return self.size.square().squeeze(-1) * torch.ones_like(points.X[..., 0])

    def random_features(self, count: int, width: int) -> PointMap:
        features = matern_features(self.inverse_lengthscale, count, degrees=1)
        return lambda points: features(points.derived(self.layout.unit)) * self.size

    def _stretched(self, points: Points) -> Tensor:
        return (points.derived(self.layout.unit) - 0.5) * self.inverse_lengthscale

"""Whatever else varies smoothly with the inputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input, Layout
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Gamma, Hyperprior, LogNormal
from torchkb.models.prior.terms import PointMap, Term
from torchkb.numerics.matern import UNIT, matern_against, matern_features


@dataclass(frozen=True)
class Matern(Effect):
    """A Matérn-5/2 process, in which each input's distances are scaled by its relevance.

    Attributes:
        lengthscale: Its prior is narrow, since a surface that is believed flat is not explored.
        taper: How much the process shrinks far from the dome's peak. Without a taper, the corners
            of a box are always its least known part, and a search spends its trials there.
    """

    size: Hyperprior = Gamma(1.75, 0.7)
    lengthscale: Hyperprior = LogNormal(0.22, 0.25, in_log_odds=False)
    taper: float = 0.6

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"matern": self.size, "lengthscale": self.lengthscale}

    def build(self, given: Given) -> "TaperedMatern":
        layout = given.layout
        taper = (self.taper / layout.count * layout.domes.sign().abs()).unsqueeze(0)
        # A constant column has the weight 0, where the square root's gradient is infinite.
        stretch = (given.weights + 1e-300).sqrt() / given["lengthscale"]
        return TaperedMatern(layout, stretch, given["matern"], taper)


@dataclass(frozen=True, eq=False)
class TaperedMatern(Term):
    """Its standard deviation is size · exp(taper · q). Tensors are `batch x 1 x k`."""

    layout: Layout
    inverse_lengthscale: Tensor
    size: Tensor
    taper: Tensor

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        unit = self.layout.unit
        correlation = matern_against(Z.derived(unit), self.inverse_lengthscale, dtype)
        theirs = (UNIT * Z.derived(self._deviation)).mT.to(dtype)

        def block(points: Points) -> Tensor:
            sizes = points.derived(self._deviation).to(dtype) * theirs
            return sizes.mul_(correlation(points.derived(unit)))

        return block

    def variance(self, points: Points) -> Tensor:
        return points.derived(self._deviation).square().squeeze(-1)

    def random_features(self, count: int, width: int) -> PointMap:
        features = matern_features(self.inverse_lengthscale, count)
        return lambda points: features(points.derived(self.layout.unit)) * self._deviation(points)

    def _deviation(self, points: Points) -> Tensor:
        return (points.derived(self.layout.parabolas) @ self.taper.mT).exp() * self.size

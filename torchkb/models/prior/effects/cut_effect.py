"""How the odds of passing another cut of a measured value differ from the odds of success."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.cuts import BINS
from torchkb.models.data.layout import Input
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.effects.main_effects import MainEffects
from torchkb.models.prior.effects.matern import Matern
from torchkb.models.prior.hyperpriors import Gamma, Hyperprior
from torchkb.models.prior.terms import PointMap, Prior, Term

_OFFSET = 4.0  # the standard deviation of each cut's own intercept, in log odds


@dataclass(frozen=True)
class CutEffect(Effect):
    """Each cut has its own intercept, and with each step from the threshold the surface changes.

    The setting with the best values need not be the likeliest to succeed, since their spread may
    differ too. Where the data show that, the change is large, and the values count for little. A
    prediction is for the threshold, where this effect is 0.

    Attributes:
        change: In one step, as a share of the size of the effects that make the `surface`.
    """

    surface: tuple[Effect, ...] = (MainEffects(), Matern())
    change: Hyperprior = Gamma(0.2, 0.6, in_log_odds=False)
    covariate = "cut"

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        shared = {k: v for effect in self.surface for k, v in effect.hyperpriors(inputs).items()}
        return shared | {"change": self.change}

    def build(self, given: Given) -> Term:
        surface = Prior([effect.build(given) for effect in self.surface])
        offset = _OFFSET**2 * given.likelihood.link.unit_variance
        return RandomWalk(surface, given["change"].square(), offset)

    def in_a_prediction(self, observed: Tensor) -> Tensor:
        return observed.new_zeros(*observed.shape[:-1], 1)


@dataclass(frozen=True, eq=False)
class RandomWalk(Term):
    """Each step from the threshold adds a draw of `surface`, with `step` times its variance.

    `step` is `batch x 1 x 1`. Each cut also has a constant of the variance `offset`.
    """

    surface: Prior
    step: Tensor
    offset: float

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        block = self.surface.against(Z)
        their_steps, their_cuts = (_steps(Z) * self.step).mT, (_own_cut(Z) * self.offset).mT

        def covariance(points: Points) -> Tensor:
            walk = block(points) * (_steps(points) @ their_steps)
            return (walk + _own_cut(points) @ their_cuts).to(dtype)

        return covariance

    def variance(self, points: Points) -> Tensor:
        steps = points.covariates["cut"].abs()
        return (
            self.surface.variance(points) * steps * self.step[..., 0] + self.offset * steps.sign()
        )

    def random_features(self, count: int, width: int) -> PointMap:
        surface = self.surface.random_features(count // 4, width)

        def features(points: Points) -> Tensor:
            steps = _steps(points) * self.step.sqrt()
            walk = (surface(points).unsqueeze(-1) * steps.unsqueeze(-2)).flatten(-2)
            return torch.cat([walk, _own_cut(points) * self.offset**0.5], -1)

        return features


def _steps(points: Points) -> Tensor:
    """`batch x n x 2k`: 1 for each step that lies between the threshold and a point's cut."""
    outward, numbers = _outward(points)
    return (outward >= numbers).flatten(-2).double()


def _own_cut(points: Points) -> Tensor:
    """`batch x n x 2k`: 1 for a point's cut. It is all 0 at the threshold."""
    outward, numbers = _outward(points)
    return (outward == numbers).flatten(-2).double()


def _outward(points: Points) -> tuple[Tensor, Tensor]:
    cut = points.covariates["cut"]
    return torch.stack([-cut, cut], -1).unsqueeze(-1), torch.arange(1, BINS, device=cut.device)

"""Rates that change with time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.effects.main_effects import MainEffects
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import Basis, PointMap, Term


@dataclass(frozen=True)
class Drift(Effect):
    """The base rate and the main effects wander, as Ornstein–Uhlenbeck processes.

    Their timescale is the span of the study. A prediction is for the latest time.

    Attributes:
        size: Of the base rate's wandering.
        movement: Of the main effects' wandering, as a share of their own size.
    """

    moving: MainEffects = MainEffects()
    size: Hyperprior = LogNormal(0.2, 1.0)
    movement: Hyperprior = LogNormal(0.15, 1.0, in_log_odds=False)
    covariate = "time"

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return self.moving.hyperpriors(inputs) | {"drift": self.size, "movement": self.movement}

    def build(self, given: Given) -> Term:
        main = self.moving.build(given)
        level = Basis(lambda points: torch.ones_like(points.X[..., :1]), given["drift"].square())
        shape = Basis(main.functions, given["movement"].square() * main.variances)
        times = given.observations.covariates["time"].unsqueeze(-2)
        span = times.amax(-1, keepdim=True) - times.amin(-1, keepdim=True)
        return Wandering(Basis.joined([level, shape]), span + 1)

    def in_a_prediction(self, observed: Tensor) -> Tensor:
        return observed.amax(-1, keepdim=True)


@dataclass(frozen=True, eq=False)
class Wandering(Term):
    """The covariance of `term`, times exp(−|t − t′| / timescale)."""

    term: Term
    timescale: Tensor

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        block, theirs = self.term.against(Z, dtype), self._times(Z).mT
        return lambda points: (
            block(points) * (self._times(points) - theirs).abs().neg().exp().to(dtype)
        )

    def variance(self, points: Points) -> Tensor:
        return self.term.variance(points)

    def random_features(self, count: int, width: int) -> PointMap:
        """Each of the term's features times each of a few waves, whose spectrum is Cauchy's."""
        steady = self.term.random_features(count, width)
        frequencies = self.timescale.new_empty(max(1, count // 64)).cauchy_()

        def features(points: Points) -> Tensor:
            angles = self._times(points) * frequencies
            waves = torch.cat([angles.cos(), angles.sin()], -1) / len(frequencies) ** 0.5
            return (steady(points).unsqueeze(-1) * waves.unsqueeze(-2)).flatten(-2)

        return features

    def _times(self, points: Points) -> Tensor:
        return points.covariates["time"].unsqueeze(-1) / self.timescale

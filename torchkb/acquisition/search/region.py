"""What a search may choose among, and what it maximises."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from torchkb.acquisition.base import RateAcquisition, Scorer
from torchkb.numerics.modes import outside_inference

Predicate = Callable[[Tensor], Tensor]  # from `n x d` points to `n` bools


class EmptyRegion(ValueError):
    """There is no setting left to choose."""


class Objective:
    """An acquisition function as a search sees it: ours, BoTorch's, or any function to scores.

    It holds the pending points as they were when it was made.

    Attributes:
        is_light: Whether the score is in float64, and costs little more at 200 points than at one.
    """

    @outside_inference()
    def __init__(self, acq: Scorer, chunk_size: int = 512, is_light: bool = False) -> None:
        self.score: Scorer = acq
        self.value: Callable[[Tensor], Tensor] = lambda score: score
        self.ceiling: Callable[[], Scorer | None] = lambda: None
        self.chunk_size, self.is_light = chunk_size, is_light
        self.pending: Tensor | None = getattr(acq, "X_pending", None)
        if isinstance(acq, RateAcquisition):
            self.score, self.value, self.ceiling = acq.scorer(), acq.value, acq.ceiling
            self.chunk_size, self.is_light = acq.chunk_size(1), acq.is_light


class Shortlist(NamedTuple):
    """`n x d` points to fill a batch from. No other scores above `floor`."""

    points: Tensor
    floor: Tensor | float = torch.inf
    repeat: bool = True  # whether one may be picked twice


class Region(Protocol):
    """A set of legal points. Everything that it returns lies in it, or it raises `EmptyRegion`."""

    def where(self, allows: Predicate) -> "Region":
        """The subset of points for which `allows` is true."""

    def spread(self, count: int, seed: int) -> Tensor:
        """Up to `count` points from all over it."""

    def best(
        self, objective: Objective, tried: Tensor, seed: int, steps: int
    ) -> tuple[Tensor, Tensor]:
        """The highest point (`1 x d`) and its score.

        A local search starts from the last of `tried` (`n x d`) too, and climbs for `steps`.
        """

    def shortlist(
        self, objective: Objective, tried: Tensor, seed: int, steps: int, count: int
    ) -> Shortlist:
        """The highest point, and enough other high ones to pick `count` from."""

    def nearest(self, targets: Tensor, taken: Tensor, seed: int) -> Tensor:
        """The points nearest to `q x d` targets in the unit cube.

        A finite region avoids repeats, and those in `taken` (`n x d`), while it can.
        """

    def cover(
        self, leader: Tensor, tried: Tensor, count: int, random: np.random.Generator
    ) -> Tensor:
        """Points that represent the region: all of its points, if it is finite.

        Otherwise `count` from all over it, some at every distance from `leader` (`d`), and the
        last `count` of `tried`.
        """


def sobol(count: int, like: Tensor, seed: int, skip: int = 0) -> Tensor:
    """`count` points of a scrambled Sobol sequence in the unit cube, shaped as rows of `like`."""
    with torch.device("cpu"):
        engine = SobolEngine(like.shape[-1], scramble=True, seed=seed).fast_forward(skip)
        return engine.draw(count, dtype=torch.float64).to(like)

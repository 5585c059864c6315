"""The smooth Beta process."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Beta

from torchkb.bandits.policies.beta_thompson import draw_rates, outcomes
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class SmoothBeta(Scaled):
    """Thompson sampling on the process of Rolland, Kavis, Immer, Singla and Cevher (2019).

    After n trials, each point pools those within `radius` · n^(−1 / (d + 2)) of it in every
    coordinate. `prior` and `scale` are as in `BetaThompson`.
    """

    radius: float = 1.0
    prior: float = 1.0

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        arms = history.arms
        distance = torch.cdist(arms, arms, p=torch.inf)
        while True:
            weights = self._weights(distance, history.t, arms.shape[-1])
            shapes = self.prior + outcomes(history) @ weights / self.scale
            yield draw_rates(shapes, history.generator)

    def estimate(self, X: Tensor, successes: Tensor, trials: Tensor, at: Tensor) -> Beta:
        """The Beta laws at `m x d` points `at`, from counts (of length n) at `n x d` points."""
        weights = self._weights(torch.cdist(X, at, p=torch.inf), int(trials.sum()), X.shape[-1])
        counts = torch.stack([successes, trials - successes]).to(X)
        return Beta(*self.prior + counts @ weights / self.scale)

    def _weights(self, distance: Tensor, trials: int, dimension: int) -> Tensor:
        return (distance <= self.radius * max(trials, 1) ** (-1 / (dimension + 2))).to(distance)

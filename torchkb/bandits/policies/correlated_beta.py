"""The correlated Beta process."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Beta

from torchkb.bandits.kernels import gram
from torchkb.bandits.policies.beta_thompson import draw_rates, outcomes
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.models.prior.user_kernel import KernelLike


@dataclass(frozen=True, kw_only=True)
class CorrelatedBeta(Scaled):
    """Thompson sampling on the process of Goetschalckx, Poupart and Hoey (2011).

    A trial at x′ counts as k(x, x′) of a trial at x, for a `kernel` with values in [0, 1]. This
    blur never shrinks, so the estimate stays biased and regret can grow linearly. `prior` and
    `scale` are as in `BetaThompson`.
    """

    kernel: KernelLike
    prior: float = 1.0

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        weights = self._weights(history.arms, history.arms)
        while True:
            shapes = self.prior + outcomes(history) @ weights / self.scale
            yield draw_rates(shapes, history.generator)

    def estimate(self, X: Tensor, successes: Tensor, trials: Tensor, at: Tensor) -> Beta:
        """The Beta laws at `m x d` points `at`, from counts (of length n) at `n x d` points."""
        counts = torch.stack([successes, trials - successes]).to(X)
        return Beta(*self.prior + counts @ self._weights(X, at) / self.scale)

    def _weights(self, X: Tensor, at: Tensor) -> Tensor:
        weights = gram(self.kernel, X, at)
        if (weights < 0).any():
            raise ValueError("CorrelatedBeta needs a kernel with no negative values")
        return weights

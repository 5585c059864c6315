"""IGP-UCB."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.information import greedy_information_gain
from torchkb.bandits.kernels import gram
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.bandits.regression import Regression
from torchkb.confidence.ridge import igp_width
from torchkb.models.prior.user_kernel import KernelLike


@dataclass(frozen=True, kw_only=True)
class IGPUCB(Scaled):
    """The index μ + β s of Chowdhury and Gopalan (2017), for means of RKHS norm ≤ `norm_bound`.

    μ and s come from kernel ridge regression at ridge 1 + 2/T, and
    β = norm_bound + σ √(2 (γ + 1 + log 1/δ)). γ is the realised information gain, which their
    proof allows in place of the maximum.
    """

    kernel: KernelLike
    norm_bound: float = 1.0
    delta: float = 0.05

    def indices(self, history: History) -> Iterator[Tensor]:
        matrix, ridge = gram(self.kernel, history.arms), 1 + 2 / history.horizon
        while True:
            fit = Regression(matrix, history.pulls / ridge, history.averages)
            beta = igp_width(self.norm_bound, fit.information[..., None], self.delta, history.sigma)
            yield fit.mean + math.sqrt(self.scale) * beta * fit.deviation

    def regret_bound(self, arms: Tensor, horizon: int, sigma: float = 0.5) -> Tensor:
        """The curve 2 β_t √(4 (t + 2) γ_t) for t = 1, …, `horizon`, on `K x d` arms.

        With probability 1 − δ, regret stays below it. That needs k(x, x) ≤ 1, `scale=1` and one
        trial a decision. γ_t is bounded by the greedy gain over 1 − 1/e.
        """
        greedy = greedy_information_gain(self.kernel, arms, horizon, 1 + 2 / horizon)
        gain, t = greedy / (1 - 1 / math.e), torch.ones_like(greedy).cumsum(0)
        return 2 * igp_width(self.norm_bound, gain, self.delta, sigma) * (4 * (t + 2) * gain).sqrt()

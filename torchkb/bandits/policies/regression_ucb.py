"""UCB on GP regression of the 0/1 outcomes: what a stock Bayesian optimiser does with them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.kernels import distances, gram, played, rows
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.bandits.regression import Regression
from torchkb.models.prior.user_kernel import KernelLike

# Lengthscales are for the unit square; amplitudes are variances, in units of the noise's.
_LENGTHSCALES = (0.025, 0.05, 0.1, 0.15, 0.22, 0.33, 0.5, 1.0)
_AMPLITUDES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_REFIT_GROWTH = 1.3


@dataclass(frozen=True, kw_only=True)
class RegressionUCB(Scaled):
    """The index μ + √(2 · scale · log t) s of a GP with mean p̄ and noise variance p̄ (1 − p̄).

    p̄ is the pooled rate, with half a success and half a failure added. `kernel` is the prior
    covariance of the rate. With None, each run learns a constant plus an RBF kernel: the most
    probable lengthscale and amplitude on a grid, under weak priors for features in the unit cube.
    """

    kernel: KernelLike | None = None

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        fixed = None if self.kernel is None else gram(self.kernel, history.arms)
        due = 0.0
        while True:
            pooled = (history.rewards.sum(-1, keepdim=True) + 0.5) / (history.t + 1)
            noise = (pooled * (1 - pooled)).sqrt()
            centred = history.averages - pooled
            if fixed is not None:
                fit = Regression(fixed, history.pulls / noise**2, centred)
                unit = torch.ones_like(noise)
            else:
                if history.t >= due:
                    learned = _learn(history.arms, history.pulls, centred / noise)
                    due = _REFIT_GROWTH * history.t
                fit, unit = Regression(learned, history.pulls, centred / noise), noise
            width = math.sqrt(2 * self.scale * history.level())
            yield pooled + unit * (fit.mean + width * fit.deviation)


def _learn(arms: Tensor, pulls: Tensor, targets: Tensor) -> Tensor:
    """`R x K x K`: each run's most probable kernel for outcomes of unit noise."""

    def kernel(X: Tensor, lengthscale: Tensor, amplitude: Tensor) -> Tensor:
        squared = distances(X).square() / X.shape[-1]
        return 1 + amplitude * torch.exp(-squared / lengthscale**2)

    index = played(pulls)
    X, pulls, targets = rows(arms, index), pulls.gather(-1, index), targets.gather(-1, index)
    grid = arms.new_tensor(list(itertools.product(_LENGTHSCALES, _AMPLITUDES)))
    evidence = torch.stack([Regression(kernel(X, *g), pulls, targets).log_evidence for g in grid])
    surprise = (grid[:, 0] / 0.22).log() ** 2 / 2 + (grid[:, 1] / 0.1).log() ** 2 / 4
    best = grid[(evidence.mT - surprise).argmax(-1)]
    return kernel(arms, *best.mT[..., None, None])

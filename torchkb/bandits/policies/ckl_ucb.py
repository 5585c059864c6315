"""CKL-UCB for Lipschitz Bernoulli bandits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.kernels import distances, rows
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.numerics.kl import bernoulli_kl

_BISECTIONS = 30


@dataclass(frozen=True, kw_only=True)
class CKLUCB(Scaled):
    """Magureanu, Combes and Proutière (2014), for rates that change by at most `lipschitz` (a
    number, or one for each run) per unit of Euclidean distance.

    Arm k's bound is sup {q ≥ p̂_k : Σ_j N_j d⁺(p̂_j, q − lipschitz · dist(k, j)) ≤ level}, at level
    `scale` · (log t + (3K + 1) log log t). An arm with fewer than log log t trials is played first.
    Next comes the least played arm whose bound is above the empirical leader's, then the leader.
    """

    lipschitz: float | Tensor = 1.0

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        metric = distances(history.arms, self.lipschitz)
        while True:
            pulls = history.pulls
            forced = pulls < math.log(history.level())
            if forced.any(-1).all():
                yield -pulls
                continue
            level = self.scale * history.level(3 * pulls.shape[-1] + 1)
            # The sum grows with q, so one evaluation tells whose bounds pass the leader's.
            leader = history.averages.argmax(-1, keepdim=True)
            to_beat = bound(history, rows(metric, leader), level)
            rivals = (_evidence(history, metric, to_beat) < level).scatter(-1, leader, False)
            wanted = forced | rivals
            yield torch.where(
                wanted, 1 / (1 + pulls), -torch.ones_like(pulls).scatter(-1, leader, 0)
            )


def bound(history: History, metric: Tensor, level: float) -> Tensor:
    """`R x m` bounds, from above, of the arms whose `R x m x K` scaled distances are given."""
    q = metric.new_ones(metric.shape[:-1])
    for halving in range(1, _BISECTIONS + 1):
        lower = q - 0.5**halving
        q = torch.where(_evidence(history, metric, lower) > level, lower, q)
    return torch.maximum(q, history.averages.gather(-1, metric.argmin(-1)))


def _evidence(history: History, metric: Tensor, q: Tensor) -> Tensor:
    """`R x m`: the evidence against each arm's rate being as high as q (`R x m` or `R x 1`)."""
    p, pulls = history.averages.unsqueeze(-2), history.pulls.unsqueeze(-2)
    divergence = bernoulli_kl(p, torch.maximum(p, q.unsqueeze(-1) - metric))
    return torch.where(pulls > 0, pulls * divergence, 0).sum(-1)

"""OFUL for linear bandits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.linear import apply, design, whiten
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class OFUL(Scaled):
    """Optimism over the ellipsoid of Abbasi-Yadkori, Pál and Szepesvári (2011, Theorem 2).

    The means are θᵀa with ‖θ‖ ≤ `norm_bound`; append a constant feature for an intercept. With
    V = ridge · I + Σ a aᵀ, the index is θ̂ᵀa + r √(aᵀV⁻¹a), where
    r = σ √(log det(V / ridge) + 2 log(1/δ)) + √ridge · norm_bound.
    """

    norm_bound: float = 1.0
    ridge: float = 1.0
    delta: float = 0.05

    def indices(self, history: History) -> Iterator[Tensor]:
        while True:
            matrix = design(history.arms, history.pulls, self.ridge)
            whitened = whiten(matrix, history.arms)
            mean = apply(whitened.mT, apply(whitened, history.rewards))
            level = torch.logdet(matrix / self.ridge).unsqueeze(-1) - 2 * math.log(self.delta)
            radius = history.sigma * level.sqrt() + math.sqrt(self.ridge) * self.norm_bound
            yield mean + math.sqrt(self.scale) * radius * whitened.norm(dim=-2)

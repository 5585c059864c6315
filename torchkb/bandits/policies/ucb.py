"""UCB for sub-Gaussian arms."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class UCB(Scaled):
    """The index p̂ + σ √(2 level / N), at level `scale` · log t.

    This is KL-UCB for Gaussian arms. With σ = ½, `scale=4` is UCB1 (Auer et al. 2002).
    """

    def indices(self, history: History) -> Iterator[Tensor]:
        while True:
            radius = torch.sqrt(2 * self.scale * history.level() / history.pulls)
            yield history.averages + history.sigma * radius

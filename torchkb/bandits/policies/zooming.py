"""The zooming algorithm for Lipschitz bandits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.kernels import distances, played, rows
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class Zooming(Scaled):
    """Kleinberg, Slivkins and Upfal (2008), for means that change by at most `lipschitz` (a
    number, or one for each run) per unit of Euclidean distance.

    An active arm covers those within r / lipschitz of it, with r = 2σ √(8i / (2 + N)). An
    uncovered arm becomes active and is played; otherwise the active arm with the best p̂ + 2r is.
    The horizon is known, so there is one phase, i = ⌈log₂ T⌉, and no restart.
    """

    lipschitz: float | Tensor = 1.0

    def indices(self, history: History) -> Iterator[Tensor]:
        metric = distances(history.arms, self.lipschitz)
        phase = math.ceil(math.log2(history.horizon))
        while True:
            radius = 2 * history.sigma * (8 * self.scale * phase / (2 + history.pulls)).sqrt()
            radius = radius.masked_fill(history.pulls == 0, -torch.inf)
            active = played(history.pulls)
            covered = (rows(metric, active) <= radius.gather(-1, active).unsqueeze(-1)).any(-2)
            yield torch.where(covered, history.averages + 2 * radius, torch.inf)

"""A finite set of arms, and bounds for each from that arm's own counts."""

import math

import torch
from torch import Tensor

from torchkb.models.data.rows import row_keys
from torchkb.numerics.checks import require
from torchkb.numerics.kl import kl_lower, kl_upper


class Arms:
    """Finds points among `K x d` distinct rows."""

    def __init__(self, rows: Tensor) -> None:
        self._keys, self._order = row_keys(rows).sort()

    def find(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's row, and whether it is there at all."""
        keys = row_keys(X)
        place = torch.searchsorted(self._keys, keys).clamp(max=len(self._keys) - 1)
        return self._order[place], self._keys[place] == keys

    def rows_of(self, X: Tensor) -> Tensor:
        """Each point's row. A point that is no arm is refused."""
        row, found = self.find(X)
        require("X", X, found, "hold only rows of arms")
        return row


def arm_bounds(successes: Tensor, trials: Tensor, delta: float) -> tuple[Tensor, Tensor]:
    """Intervals that each hold at all times with probability 1 − delta.

    Each holds the rates whose likelihood is at least delta times the evidence under a
    Beta(½, ½) prior (Robbins 1970; Krichevsky and Trofimov 1981).
    """
    failures, rate = trials - successes, successes / trials.clamp(min=1)
    evidence = (successes + 0.5).lgamma() + (failures + 0.5).lgamma() - (trials + 1).lgamma()
    best = torch.xlogy(successes, rate) + torch.special.xlog1py(failures, -rate)
    rounding = 2e-15 * (trials + 1).lgamma()
    level = math.log(math.pi / delta) + best - evidence + rounding
    radius, played = level / trials.clamp(min=1), trials > 0
    return kl_lower(rate, radius) * played, torch.where(played, kl_upper(rate, radius), 1.0)

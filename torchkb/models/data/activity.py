"""Which inputs are active at a point, where some exist only under certain values of others."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Condition(NamedTuple):
    """It holds if the value in any of some columns lies within that column's interval.

    Attributes:
        intervals: Each is a column, and two shares of its range: the low end, and one beyond.
        share: Of the parent's values, how many meet it.
    """

    intervals: tuple[tuple[int, float, float], ...]
    share: float


class Activity:
    """Given the conditions of each of k columns, all of which must hold."""

    def __init__(self, conditions: Sequence[tuple[Condition, ...]], device: torch.device) -> None:
        def tensor(values: Sequence[Sequence[float]]) -> Tensor:
            return torch.tensor(values, dtype=torch.float64, device=device)

        distinct = list(dict.fromkeys(one for own in conditions for one in own))
        intervals = list(dict.fromkeys(each for one in distinct for each in one.intervals))
        columns, self._low, self._high = tensor(intervals).T
        self._columns = columns.long()
        self._meets = tensor([[each in one.intervals for one in distinct] for each in intervals])
        self._needed_by = tensor([[one in own for own in conditions] for one in distinct])

    def __call__(self, X: Tensor) -> Tensor:
        """`batch x n x k` bools, for `batch x n x d` points."""
        values = X.detach()[..., self._columns]
        is_within = (self._low <= values) & (values < self._high)
        fails = is_within.double() @ self._meets == 0
        return fails.double() @ self._needed_by == 0

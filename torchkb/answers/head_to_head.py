"""What a study of duels expects when two given settings meet."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchkb.answers.posteriors import process_in
from torchkb.domains import Setting
from torchkb.engine.engine import Engine


@torch.no_grad()
def log_odds(engine: Engine, duels: Sequence[Setting]) -> tuple[Tensor, Tensor]:
    """The mean and variance (`n`) of the log odds that each setting does better than its rival."""
    sides = engine.eligible.encode([side for duel in duels for side in duel.sides])
    pairs, groups = sides.unflatten(0, (-1, 2)), dict[tuple[Any, ...], list[int]]()
    for place, duel in enumerate(duels):
        groups.setdefault(tuple(duel.context.items()), []).append(place)
    (mean, variance), signs = sides.new_empty(2, len(duels)), sides.new_tensor([1, -1])
    for context, places in groups.items():
        m, covariance = process_in(engine, dict(context)).joint(pairs[places])
        mean[places], variance[places] = m @ signs, covariance @ signs @ signs
    return mean, variance.clamp(min=1e-12)

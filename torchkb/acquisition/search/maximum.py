"""The one search for an acquisition function's maximum, and for batches."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from botorch.acquisition import AcquisitionFunction
from torch import Tensor

from torchkb.acquisition.forecasting import Forecasting
from torchkb.acquisition.search.region import Objective, Region
from torchkb.numerics.modes import outside_inference

Picks = Iterable[tuple[Tensor, Tensor]]  # points (`batch x k x d`) and their scores (`batch x k`)

_GROWTH = 1 / 3  # a shortlist adds at least this share to a batch, so q points take O(log q) lists
_MAX_PICKS = 512
_MAX_DISTINCT_PICKS = 256  # a larger batch takes several copies of each pick
_FIRST_PICKS = 16  # roughly how many picks such a batch takes from its first shortlist


@outside_inference()
def maximize(
    acq: AcquisitionFunction, region: Region, q: int, tried: Tensor, seed: int, steps: int
) -> tuple[Tensor, Tensor]:
    """`q x d` points of `region`, each the best given those before it, and their `q` values.

    A large batch is filled from shortlists. A shortlist is reused while its best score beats every
    candidate that it left out, and in any case until the batch has grown by a third. Where points
    may repeat, a very large batch takes several copies of each pick, and each list doubles it.
    """

    def one(objective: Objective, place: int) -> Picks:
        point, score = region.best(objective, tried, seed + place, steps)
        return [(point, score.unsqueeze(-1))]

    def several(objective: Objective, place: int) -> Iterator[tuple[Tensor, Tensor]]:
        assert isinstance(acq, Forecasting)
        least = min(1 + int(_GROWTH * place), _MAX_PICKS)
        taken = 0
        copies = math.ceil(q / _MAX_DISTINCT_PICKS)
        count = least if copies == 1 else max(least, _FIRST_PICKS)
        pool, floor, repeat = region.shortlist(objective, tried, seed + place, steps, count)
        if not repeat:
            copies = 1
        elif copies > 1:
            least = max(place, _FIRST_PICKS * (copies - 1))
        for points, scores in acq.picks(pool, copies, repeat):
            if taken >= least and not scores[0] >= floor:
                break
            taken += len(points)
            yield points, scores

    return in_turn(acq, q, several if q > 1 and _can_use_shortlists(acq, tried) else one)


def in_turn(
    acq: AcquisitionFunction, q: int, best: Callable[[Objective, int], Picks]
) -> tuple[Tensor, Tensor]:
    """Ask `best` for points and their scores until there are q, with those so far pending."""
    given: Any = getattr(acq, "X_pending", None)
    points: list[Tensor] = []
    scores, count = [], 0
    try:
        while count < q:
            if points:
                new = torch.cat(points, -2)
                old = new[..., :0, :] if given is None else given.to(new)
                acq.set_X_pending(torch.cat([old.expand(*new.shape[:-2], -1, -1), new], -2))
            objective = Objective(acq)
            for picked, scored in best(objective, count):
                points.append(picked)
                scores.append(scored)
                if (count := count + picked.shape[-2]) >= q:
                    break
    finally:
        if hasattr(acq, "X_pending"):
            acq.X_pending = given
    X, each = torch.cat(points, -2)[..., :q, :], torch.cat(scores, -1)[..., :q]
    return X, objective.value(each.movedim(-1, 0)).movedim(0, -1).to(X.dtype)


def _can_use_shortlists(acq: AcquisitionFunction, tried: Tensor) -> bool:
    """False for a batched model, whose members would each need a shortlist of their own."""
    return isinstance(acq, Forecasting) and tried.dim() == 2

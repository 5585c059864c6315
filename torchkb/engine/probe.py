"""An occasional run at a place that the stated intervals have not ruled out.

The search reads the fitted prior alone, and keeps to its window. That would leave a second peak
unseen for ever. So once trials pile up at the search's choice, a few runs look elsewhere.
"""

import math

import torch
from torch import Tensor

from torchkb.engine.stopping import beating
from torchkb.engine.strategy import Request
from torchkb.engine.tracker import Tracker

_GROWTH = 1.1  # of the runs between two chances of a probe, so n runs have O(log n) probes
_PILED_UP = 8  # runs' worth of information at the search's choice, before any probe
_LEVEL = 0.5  # a probe's least chance of success, times the runs that have piled up


def may_probe(number: int, q: int) -> bool:
    """Whether one of `q` settings may be a probe, after `number` others."""
    before, after = (math.log(max(1, count), _GROWTH) for count in (number, number + q))
    return int(before) < int(after)


@torch.no_grad()
def probe(
    tracker: Tracker, choice: Tensor, pool: Tensor, request: Request, epsilon: float
) -> Tensor | None:
    """The point of `pool` (`n x d`) to run in place of the search's `choice` (`d`), if any.

    It must beat that by `epsilon` with a chance that falls as runs pile up there, much as the level
    of Bayes-UCB does (Kaufmann, Cappé and Garivier 2012).
    """
    process = tracker.model.process()
    m, v = process.marginals(choice.unsqueeze(0))
    piled_up = (v * request.trials * process.link.moments(m, v)[1].exp()).reciprocal()
    if piled_up <= _PILED_UP:
        return None
    mixture = tracker.model.shapes().unsolved_mixture()
    assert mixture.doubts
    chances = mixture.at(pool).above(beating(process.link, m, epsilon))
    # The search itself sees to the places that are near to results.
    isolation = mixture.doubts.tried.isolation(pool, request.pending)
    place = (chances * isolation).argmax()
    return pool[place] if chances[place] * piled_up > _LEVEL else None

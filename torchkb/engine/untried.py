"""More optimism about the untried settings of a finite set.

One of them may be an exception, which no neighbour predicts. Looking for it is worth the more, the
more it could gain over the leader, and the less a look at each setting costs beside the trials so
far. This is part of the policy: no answer reads it.
"""

import torch
from torch import Tensor

from torchkb.engine.strategy import Request
from torchkb.engine.tracker import Tracker
from torchkb.models import BernoulliGP
from torchkb.models.effects.exceptions import DEPARTURE
from torchkb.models.process import SparseProcess

_WORTH = 3.0  # the ratio of gain to cost at which the bonus is a variance of 1


def exploring(tracker: Tracker, request: Request) -> BernoulliGP:
    """The search's model, with that bonus on the variance of each untried setting."""
    model = tracker.model
    if request.candidates is None or not tracker.settings.untried_bonus:
        return model
    process = model.process()
    ratio = _gain_over_cost(process, request.trials, request.candidates)
    return model.reading(process.exploring((ratio / _WORTH).square().clamp(max=DEPARTURE**2)))


def _gain_over_cost(process: SparseProcess, trials: int, candidates: int) -> Tensor:
    """`batch x 1`: of a look at every setting, if one is an exception and as many trials follow."""
    link, q = process.link, process.q
    is_tried = process.rows.trials[..., : q.m.shape[-1]] > 0  # A Kalman step leaves q as it is.
    usual = (q.m * is_tried).sum(-1, keepdim=True) / is_tried.sum(-1, keepdim=True).clamp(min=1)
    leader = (q.m + q.v.sqrt()).where(is_tried, usual).amax(-1, keepdim=True)
    scores = torch.special.ndtri(torch.linspace(1 / 64, 63 / 64, 32).to(usual))
    gain = (link(usual + DEPARTURE * scores) - link(leader)).relu().mean(-1, keepdim=True)
    look = trials + link.moments(usual, torch.zeros_like(usual))[1].neg().exp()
    cost = candidates * look * (link(leader) - link(usual))
    return (process.trials * gain / cost).nan_to_num(0)

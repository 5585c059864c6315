"""More optimism about the untried settings of a finite set.

An untried setting may be an exception, which no neighbour predicts. The bonus grows with what an
exception would gain over the leader, and shrinks with the cost of trying every setting. It belongs
to the policy: no answer reads it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.acquisition.search.region import Region
from torchkb.engine.policy.part import Part, Request, Search
from torchkb.engine.tracker import Tracker
from torchkb.models.posterior.process import SparseProcess
from torchkb.models.prior.effects.exceptions import DEPARTURE


@dataclass(frozen=True)
class UntriedBonus(Part):
    """Adds variance to each untried setting's latent, up to the variance of an exception.

    Attributes:
        worth: The ratio of gain to cost at which that variance is 1.
    """

    worth: float = 3.0

    def propose(self, rest: Search, tracker: Tracker, region: Region, request: Request) -> Tensor:
        if request.candidates is None:
            return rest(tracker, region, request)
        process = tracker.model.process()
        ratio = _gain_over_cost(process, request.trials, request.candidates)
        bonus = (ratio / self.worth).square().clamp(max=DEPARTURE**2)
        return rest(
            tracker.reading(tracker.model.reading(process.exploring(bonus))), region, request
        )


def _gain_over_cost(process: SparseProcess, trials: int, candidates: int) -> Tensor:
    """`batch x 1`: the successes gained by finding an exception, over those lost in looking.

    The gain assumes one exception, and as many trials again as there have been. The loss is that
    of trying every setting in place of the leader.
    """
    link, q = process.link, process.q
    is_tried = process.rows.trials[..., : q.m.shape[-1]] > 0  # A Kalman step leaves q as it is.
    usual = (q.m * is_tried).sum(-1, keepdim=True) / is_tried.sum(-1, keepdim=True).clamp(min=1)
    leader = (q.m + q.v.sqrt()).where(is_tried, usual).amax(-1, keepdim=True)
    scores = torch.special.ndtri(
        torch.linspace(1 / 64, 63 / 64, 32, dtype=usual.dtype, device=usual.device)
    )
    gain = (link(usual + DEPARTURE * scores) - link(leader)).relu().mean(-1, keepdim=True)
    trials_per_look = trials + link.moments(usual, torch.zeros_like(usual))[1].neg().exp()
    cost = candidates * trials_per_look * (link(leader) - link(usual))
    return (process.trials * gain / cost).nan_to_num(0)

"""Running the start again from time to time, so that other settings can be compared with it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchkb.acquisition.answer import against
from torchkb.acquisition.search.region import Region
from torchkb.engine.policy.part import Part, Request, Search
from torchkb.engine.tracker import Tracker


@dataclass(frozen=True)
class RepeatStart(Part):
    """The start takes the first place of a request while it is short of runs.

    Attributes:
        surely_behind: Repeats stop once a tried setting leads the start by so many deviations.
    """

    surely_behind: float = 3.0

    def propose(self, rest: Search, tracker: Tracker, region: Region, request: Request) -> Tensor:
        if request.start is None or not request.repeat:
            return rest(tracker, region, request)
        context = request.start[:0] if request.context is None else request.context
        if not self._is_due(tracker, request, request.start, context):
            return rest(tracker, region, request)
        start = torch.cat([request.start, context]).unsqueeze(0)
        if request.q == 1:
            return start
        others = request._replace(
            q=request.q - 1,
            pending=torch.cat([request.pending, start]),
            pending_trials=pad(request.pending_trials, (0, 1), value=request.trials),
        )
        return torch.cat([start, rest(tracker, region, others)])

    @torch.no_grad()
    def _is_due(self, tracker: Tracker, request: Request, start: Tensor, context: Tensor) -> bool:
        results, model, pending = tracker.results, tracker.model, request.pending
        runs = torch.cat([results.trials / request.trials, pending.new_ones(len(pending))])
        is_start = (torch.cat([results.X, pending])[:, : len(start)] == start).all(-1)
        if not is_short_of_runs((runs * is_start).sum(), runs.sum()):
            return False
        tried = model.train_inputs[0].clone()
        tried[:, len(start) :] = context
        gains, variances = against(model.process(), tried, torch.cat([start, context]))
        return bool((gains < self.surely_behind * variances.sqrt()).all())


def is_short_of_runs(own: Tensor, total: Tensor) -> bool:
    """Whether `own` < √`total`: the square-root rule for a control's runs (Dunnett 1955)."""
    return bool(own.square() < total)

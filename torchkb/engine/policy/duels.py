"""Both sides of the next duels.

Against a given rival, a duel is an ordinary trial of the other side. So the strategy is asked
twice: for the rival, as if it were to play the leader, and then for the setting that plays that
rival. The two tend to lie on opposite sides of the leader, where a game says most.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.acquisition.answer import lower_bound
from torchkb.acquisition.search.region import EmptyRegion, Region
from torchkb.acquisition.search.restricted import none_of
from torchkb.engine.policy.part import Part, Request, Search
from torchkb.engine.policy.start import is_short_of_runs
from torchkb.engine.tracker import Tracker
from torchkb.models import BernoulliGP
from torchkb.models.data.points import Points
from torchkb.models.data.rows import merge
from torchkb.models.inference.sites import ROUGH_TOLERANCE
from torchkb.models.posterior.derived import RelativeProcess
from torchkb.models.posterior.process import SparseProcess


@dataclass(frozen=True)
class TwoSides(Part):
    """Proposes `q x (d + k)` duels: a point, and the k chosen columns of its rival.

    Attributes:
        most_rivals: In a larger batch, several settings play the same rival.
    """

    most_rivals: int = 16

    def propose(self, rest: Search, tracker: Tracker, region: Region, request: Request) -> Tensor:
        if len(merge(region.spread(16, 0))[0]) < 2:
            raise EmptyRegion("A duel needs two settings, and only one may be chosen.")
        width = len(tracker.specification.rival or ())
        start = request.start
        model = _with_pending(tracker.model, request.pending, request.pending_trials)
        duels = request.pending[:0]

        def choose(q: int, rival: Tensor, repeat: bool) -> Tensor:
            own = request._replace(
                q=q,
                pending=duels[:0, :-width],
                pending_trials=request.pending_trials[:0],
                taken=torch.cat([request.taken, duels[:, :-width]]),
                seed=int(request.random.integers(2**31)),
                repeat=repeat,
            )
            against_it = tracker.reading(model.reading(model.process().versus(rival)))
            return rest(against_it, region.where(none_of(rival.unsqueeze(0))), own)

        for rivals_left in range(min(request.q, self.most_rivals), 0, -1):
            q = (request.q - len(duels)) // rivals_left
            if start is not None and _is_due(start, model, request):
                rival = start
            else:
                rival = choose(1, _leader(model.process()), repeat=True)[0, :width]
            new = torch.cat([choose(q, rival, request.repeat), rival.expand(q, -1)], -1)
            duels = torch.cat([duels, new])
            if rivals_left > 1:
                model = _with_pending(model, new, new.new_full([q], request.trials))
        return duels


@torch.no_grad()
def _leader(process: SparseProcess) -> Tensor:
    """The best of the settings that have played, in its chosen columns."""
    settings, _, trials = process.rows.results()
    reference = process.now["against"][0]
    if not len(settings):
        return reference
    bounds = lower_bound(RelativeProcess.to_played(process, trials), settings)
    return settings[bounds.argmax(), : len(reference)]


def _is_due(start: Tensor, model: BernoulliGP, request: Request) -> bool:
    """Whether the start has had too few runs to be compared with."""
    settings, _, trials = model.process().rows.results()
    own = trials[(settings[:, : len(start)] == start).all(-1)].sum()
    return is_short_of_runs(own / request.trials, trials.sum() / (2 * request.trials))


def _with_pending(model: BernoulliGP, duels: Tensor, trials: Tensor) -> BernoulliGP:
    """The model, as if these duels had ended with their expected wins."""
    if not len(duels):
        return model
    process = model.process()
    X, against = duels.tensor_split([process.rows.X.shape[-1]], -1)
    covariates = dict.fromkeys(process.rows.covariates, torch.zeros_like(trials))
    points = Points(X, covariates | {"against": against})
    expected = trials * process.link(process.smooth_marginals(points)[0])
    return model.plus(points, expected, trials, ROUGH_TOLERANCE)

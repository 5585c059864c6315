"""An occasional run at a place that the stated intervals have not ruled out.

The search reads the fitted prior alone, and keeps to its window. That would leave a second peak
unseen for ever. So once trials pile up at the search's choice, a few runs look elsewhere.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.acquisition.search.box import Box
from torchkb.acquisition.search.region import Region
from torchkb.engine.policy.part import Part, Request, Search
from torchkb.engine.tracker import Tracker
from torchkb.models.stated.prediction import beating

_POOL_SIZE = 256  # points that a probe is chosen from


@dataclass(frozen=True)
class Probe(Part):
    """In a box, a probe may take the last place of a request.

    A probe needs some chance of beating the search's choice. The chance needed falls as runs
    accumulate at that choice, like the level of Bayes-UCB (Kaufmann, Cappé and Garivier 2012).

    Attributes:
        growth: A probe is considered whenever the runs grow by this factor: O(log n) times in n.
        min_runs: The runs' worth of information needed at the search's choice before any probe.
        level: Those runs, times the probe's chance of beating the choice, must exceed this.
        margin: To beat the choice is to have a rate that is higher by this much.
    """

    growth: float = 1.1
    min_runs: float = 8
    level: float = 0.5
    margin: float = 0.02

    def propose(self, rest: Search, tracker: Tracker, region: Region, request: Request) -> Tensor:
        points = rest(tracker, region, request)
        counts = request.number, request.number + request.q
        before, after = (int(math.log(max(1, count), self.growth)) for count in counts)
        if not isinstance(region, Box) or before == after:
            return points
        probe = self._find(tracker, region, request, points[0])
        return points if probe is None else torch.cat([points[:-1], probe.unsqueeze(0)])

    @torch.no_grad()
    def _find(
        self, tracker: Tracker, region: Region, request: Request, choice: Tensor
    ) -> Tensor | None:
        process = tracker.model.process()
        m, v = process.marginals(choice.unsqueeze(0))
        information_of_a_run = request.trials * process.link.moments(m, v)[1].exp()
        runs = (v * information_of_a_run).reciprocal()
        if runs <= self.min_runs:
            return None
        pool = request.askable(region).spread(_POOL_SIZE, request.seed)
        mixture = tracker.model.shapes().unsolved_mixture()
        assert mixture.doubts
        chances = mixture.at(pool).above(beating(process.link, m, self.margin))
        # Prefer isolated points, since the ordinary search covers those near results.
        place = (chances * mixture.doubts.tried.isolation(pool, request.pending)).argmax()
        return pool[place] if chances[place] * runs > self.level else None

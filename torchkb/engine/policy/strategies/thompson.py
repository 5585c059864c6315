"""Thompson sampling: randomised choices, and varied batches."""

from torchkb.acquisition import ThompsonSampling
from torchkb.acquisition.search.region import Region
from torchkb.engine.policy.part import Request
from torchkb.engine.policy.strategy import Maximizing
from torchkb.engine.tracker import Tracker


class Thompson(Maximizing):
    """Plays the peak of a draw from the posterior."""

    def acquisition(self, tracker: Tracker, region: Region, request: Request) -> ThompsonSampling:
        return ThompsonSampling(tracker.model, request.pending, seed=request.seed)


STRATEGY = Thompson

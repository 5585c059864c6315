"""Finding where the rate crosses a target."""

from dataclasses import dataclass, replace

from torchkb.acquisition import LevelSet
from torchkb.acquisition.search.region import Region
from torchkb.domains import Domain
from torchkb.engine.policy.opening import Opening
from torchkb.engine.policy.part import Request
from torchkb.engine.policy.strategy import Maximizing
from torchkb.engine.tracker import Tracker

_REFERENCE = 256  # points whose side of the target is to be learned


@dataclass(frozen=True, kw_only=True)
class Crossing(Maximizing):
    """Plays the setting that best tells which settings have a rate above `target`."""

    target: float = 0.5
    seeks_peak = False
    parts = (Opening(ends_if_guided=True),)
    lowers_threshold = False

    def on(self, domain: Domain, maximize: bool) -> "Crossing":
        return self if maximize else replace(self, target=1 - self.target)

    def acquisition(self, tracker: Tracker, region: Region, request: Request) -> LevelSet:
        return LevelSet(
            tracker.model,
            self.target,
            region.spread(_REFERENCE, request.seed),
            request.pending,
            trials=request.trials,
            pending_trials=request.pending_trials,
        )


STRATEGY = Crossing

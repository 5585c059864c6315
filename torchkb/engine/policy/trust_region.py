"""Keeping the search of a box to the window that the model has fitted around the leader."""

from contextlib import suppress
from dataclasses import dataclass

from torch import Tensor

from torchkb.acquisition.search.box import Box
from torchkb.acquisition.search.region import EmptyRegion, Region
from torchkb.engine.policy.part import Part, Request, Search
from torchkb.engine.tracker import Tracker


@dataclass(frozen=True)
class TrustRegion(Part):
    """If there is no window, or nothing in it may be chosen, the whole region is searched."""

    def propose(self, rest: Search, tracker: Tracker, region: Region, request: Request) -> Tensor:
        if isinstance(region, Box) and (window := tracker.window) is not None:
            chosen_columns = region.bounds.shape[-1]
            with suppress(EmptyRegion):
                return rest(tracker, region.within(window[:, :chosen_columns]), request)
        return rest(tracker, region, request)

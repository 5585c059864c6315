"""The shape of one part of a policy, and the request that it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchkb.acquisition.search.region import Region
from torchkb.acquisition.search.restricted import Distinct, Held
from torchkb.engine.tracker import Tracker


class Request(NamedTuple):
    """A request for `q` settings of `trials` trials each.

    Attributes:
        pending: `p x d` points that wait for their `p` `pending_trials`. A duel has its rival in
            further columns.
        taken: `n x d`: every setting that is tried or pending.
        study_seed: The seed of the sequences that run through a whole study.
        number: How many settings were asked before these.
        seed: The seed of this request alone, as `random` is its generator.
        candidates: How many settings there are, if they could all be tried.
        start: The chosen columns of the start, if there is one and it may be chosen.
        context: The columns that follow the chosen ones, if the study has a context.
        repeat: Whether a setting in `taken` may be chosen again.
    """

    q: int
    trials: int
    pending: Tensor
    pending_trials: Tensor
    taken: Tensor
    study_seed: int
    number: int
    seed: int
    random: np.random.Generator
    candidates: int | None = None
    start: Tensor | None = None
    context: Tensor | None = None
    repeat: bool = True

    def askable(self, region: Region) -> Region:
        """`region` with the context's columns appended, less `taken` if none may repeat."""
        if self.context is not None:
            region = Held(region, self.context)
        return region if self.repeat else Distinct(region, self.taken)


#: A search returns `q x d` points, given a region of the chosen columns.
Search = Callable[[Tracker, Region, Request], Tensor]


class Part(ABC):
    """One step of a policy: a frozen dataclass, whose fields are its constants.

    A part may answer a request itself, or change the request, the region or the model before it
    passes them to the `rest` of the policy, or change what comes back.
    """

    @abstractmethod
    def propose(self, rest: Search, tracker: Tracker, region: Region, request: Request) -> Tensor:
        """`q x d` points to try next."""

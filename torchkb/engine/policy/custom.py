"""A user's own acquisition function as a strategy."""

from collections.abc import Callable
from dataclasses import dataclass

from botorch.acquisition import AcquisitionFunction

from torchkb.acquisition import LevelSet
from torchkb.acquisition.search.region import Region
from torchkb.engine.policy.opening import Opening
from torchkb.engine.policy.part import Request
from torchkb.engine.policy.strategy import Maximizing
from torchkb.engine.tracker import Tracker
from torchkb.models import BernoulliGP

Factory = Callable[[BernoulliGP], AcquisitionFunction]


@dataclass(frozen=True, kw_only=True)
class Custom(Maximizing):
    """Plays the maximum of `factory(model)`.

    Attributes:
        mirrored: Whether the model's rate is 1 less the user's, as in a study that minimises.
    """

    factory: Factory
    mirrored: bool = False
    parts = (Opening(ends_if_guided=True),)
    lowers_threshold = False

    def acquisition(
        self, tracker: Tracker, region: Region, request: Request
    ) -> AcquisitionFunction:
        acq = self.factory(tracker.model)
        if not isinstance(acq, AcquisitionFunction):
            raise TypeError(f"acquisition must return an AcquisitionFunction, not {acq!r}.")
        if self.mirrored and isinstance(acq, LevelSet):
            acq.target = 1 - acq.target
        if len(request.pending):
            acq.set_X_pending(request.pending)
        return acq

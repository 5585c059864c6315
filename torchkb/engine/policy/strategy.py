"""The shape of a strategy: what it maximises, and the parts that stand around it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from botorch.acquisition import AcquisitionFunction
from torch import Tensor

from torchkb.acquisition.search.maximum import maximize
from torchkb.acquisition.search.region import Region
from torchkb.domains import Domain
from torchkb.engine.policy.opening import Opening, SpreadOut
from torchkb.engine.policy.part import Part, Request
from torchkb.engine.policy.probe import Probe
from torchkb.engine.policy.start import RepeatStart
from torchkb.engine.policy.trust_region import TrustRegion
from torchkb.engine.tracker import Tracker

#: The parts of a search for one peak.
TOWARD_A_PEAK: tuple[Part, ...] = (Opening(), RepeatStart(), SpreadOut(), Probe(), TrustRegion())


@dataclass(frozen=True, kw_only=True)
class Strategy(ABC):
    """Its fields are its settings, and a study's file stores them.

    Attributes:
        epsilon: How far short of the best rate is good enough, for the stopping signal.
    """

    epsilon: float = 0.02

    #: Those of its policy, outermost first.
    parts: ClassVar[tuple[Part, ...]] = TOWARD_A_PEAK
    #: Whether it does as well when the newest few results enter the model by a Kalman step.
    may_lag: ClassVar[bool] = False
    #: Whether it may propose a setting that is tried or pending.
    repeats: ClassVar[bool] = True
    #: Whether the prior should expect a peak inside the domain.
    seeks_peak: ClassVar[bool] = True
    #: Whether its model may lower a measured outcome's threshold while successes are few.
    lowers_threshold: ClassVar[bool] = True

    def on(self, domain: Domain, maximize: bool) -> "Strategy":
        """As it works on this domain and in this direction, or an error if it cannot."""
        return self

    @abstractmethod
    def propose(self, tracker: Tracker, region: Region, request: Request) -> Tensor:
        """`q x d` points of `region` to try next."""


class Maximizing(Strategy):
    """A strategy that plays the maximum of an acquisition function."""

    #: Of gradient ascent. Few will do, since the next search goes on from where this one ends.
    steps: ClassVar[int] = 2

    @abstractmethod
    def acquisition(
        self, tracker: Tracker, region: Region, request: Request
    ) -> AcquisitionFunction:
        """The function to maximise, which knows the pending points."""

    def propose(self, tracker: Tracker, region: Region, request: Request) -> Tensor:
        acq = self.acquisition(tracker, region, request)
        tried = tracker.model.train_inputs[0]
        return maximize(acq, region, request.q, tried, request.seed, self.steps)[0]

"""torchkb's own policy."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from torchkb import engine
from torchkb.acquisition.level import Level
from torchkb.acquisition.search.choices import Choices
from torchkb.bandits.policies.classifier import each_runs_arms, trackers
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.engine.policy import Policy, Request
from torchkb.engine.policy.strategies.klucb import Optimism


@dataclass(frozen=True, kw_only=True)
class ClassifierKLUCB(Scaled):
    """The default policy of a `Study` of these arms. Features belong in the unit cube.

    `scale` is the factor of `torchkb.KLUCB`'s level, and its default is the library's.
    """

    scale: float = Level().scale
    _engine: engine.Settings = field(default_factory=engine.Settings, repr=False)  # for tuning

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        arms, seed = each_runs_arms(history), history.generator.initial_seed()
        level = self._engine.level._replace(scale=self.scale)
        for tracker in trackers(history, replace(self._engine, level=level)):
            request = Request(
                1,
                history.batch,
                pending=arms[:, :0],
                pending_trials=arms.new_zeros(0),
                taken=tracker.results.X,
                study_seed=seed,
                number=len(tracker.results),
                seed=seed,
                random=np.random.default_rng(seed),
                candidates=arms.shape[-2],
            )
            point = Policy.of(Optimism(), tracker).propose(tracker, Choices(arms), request)
            yield (arms == point).all(-1).to(arms.dtype)

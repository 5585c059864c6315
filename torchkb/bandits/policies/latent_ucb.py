"""UCB on the classifier's latent."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from torchkb.bandits.policies.classifier import each_runs_arms, trackers
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class LatentUCB(Scaled):
    """The index m + √(2 · scale · log t · v), for the latent's posterior N(m, v)."""

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        for tracker in trackers(history):
            m, v = tracker.model.process().marginals(each_runs_arms(history))
            yield m + (2 * self.scale * history.level() * v).sqrt()

"""UCB on the mean and variance of the classifier's success probability."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from torchkb.bandits.policies.classifier import each_runs_arms, trackers
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class ProbabilityUCB(Scaled):
    """The index E[f] + √(2 · scale · log t · Var[f]), under the posterior of the rate f."""

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        for tracker in trackers(history):
            process = tracker.model.process()
            rate, (m, v) = process.rate, process.marginals(each_runs_arms(history))
            width = 2 * self.scale * history.level() * rate.variance(m, v)
            yield rate.mean(m, v) + width.sqrt()

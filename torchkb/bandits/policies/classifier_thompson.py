"""Thompson sampling on the classifier."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from torchkb.bandits.linear import apply
from torchkb.bandits.policies.classifier import each_runs_arms, trackers
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class ClassifierThompson(Scaled):
    """An exact joint draw of the latent at all arms, with its covariance multiplied by `scale`."""

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        for tracker in trackers(history):
            mean, covariance = tracker.model.process().joint(each_runs_arms(history))
            normal = torch.empty_like(mean).normal_(generator=history.generator)
            yield mean + math.sqrt(self.scale) * apply(psd_safe_cholesky(covariance), normal)

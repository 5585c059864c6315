"""KL-UCB for independent Bernoulli arms."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.numerics.kl import kl_upper_logit


@dataclass(frozen=True, kw_only=True)
class KLUCB(Scaled):
    """The index max {q : N d(p̂, q) ≤ level} of Garivier and Cappé (2011).

    The level is `scale` · (log t + `loglog` · log log t). Their theorem takes `loglog=3`; the
    default is the 0 that they advise in practice.
    """

    loglog: float = 0.0

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        while True:
            radius = self.scale * history.level(self.loglog) / history.pulls.clamp_min(1)
            p = history.averages
            bound = kl_upper_logit(torch.log(p / (1 - p)), radius).sigmoid()
            yield bound.masked_fill(history.pulls == 0, torch.inf)

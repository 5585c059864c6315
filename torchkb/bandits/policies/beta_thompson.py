"""Thompson sampling for independent Bernoulli arms."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History


@dataclass(frozen=True, kw_only=True)
class BetaThompson(Scaled):
    """Draw each arm's rate from Beta(`prior` + successes, `prior` + failures) (Thompson 1933).

    Both counts are divided by `scale`, which multiplies the variance of a draw by about as much.
    """

    prior: float = 1.0

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        while True:
            yield draw_rates(self.prior + outcomes(history) / self.scale, history.generator)


def outcomes(history: History) -> Tensor:
    """`R x 2 x K` successes and failures."""
    return torch.stack([history.rewards, history.pulls - history.rewards], -2)


def draw_rates(shapes: Tensor, generator: torch.Generator) -> Tensor:
    """`R x K` Beta draws from `R x 2 x K` shapes α and β."""
    # torch.distributions.Beta can only draw from the global generator.
    gammas = torch._standard_gamma(shapes, generator)  # noqa: SLF001
    return gammas[:, 0] / gammas.sum(-2)

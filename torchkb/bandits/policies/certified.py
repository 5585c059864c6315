"""KL-UCB, capped by the certified kernel bound."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchkb.bandits.kernels import by_kernel_matrix
from torchkb.bandits.policies.kl_ucb import KLUCB
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.confidence import ConfidenceSet
from torchkb.models.prior.user_kernel import KernelLike


@dataclass(frozen=True, kw_only=True)
class Certified(Scaled):
    """The lesser of KL-UCB's index at level log t + 3 log log t and `ConfidenceSet`'s upper bound.

    If the means meet the norm bound, each worse arm is played at most (1 + o(1)) log T / d times
    in expectation, as under KL-UCB (docs/theory.md). That is proved at `scale=1` and one trial a
    decision, and gains nothing from the kernel. A run whose data refute the norm bound plays KL-UCB
    for as long as they do.

    Args:
        kernel: As in `ConfidenceSet`, like `link` and `center`.
        norm_bound: A number, or one for each run.
        refresh: The kernel bound, at δ = 1 / ((t + 2) log²(t + 2)), is computed again whenever t
            has grown by this share.
    """

    kernel: KernelLike
    norm_bound: float | Tensor = 1.0
    link: str = "identity"
    center: Any = None
    refresh: float = 0.1

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        due = 0.0
        for index in KLUCB(loglog=3, scale=self.scale).indices(history):
            if history.t >= due:
                cap, due = self._cap(history), (1 + self.refresh) * history.t
            yield torch.minimum(index, cap)

    def _cap(self, history: History) -> Tensor:
        """`R x K` kernel bounds; infinite where they say nothing, which leaves KL-UCB's order."""
        t = max(history.t, 1) + 2
        delta = max((t * math.log(t) ** 2) ** -self.scale, 1e-300)

        def upper(arms: Tensor, successes: Tensor, trials: Tensor, norms: Tensor) -> list[Tensor]:
            confidence = ConfidenceSet(
                arms,
                successes.unsqueeze(-1),
                trials.unsqueeze(-1),
                kernel=self.kernel,
                norm_bound=norms,
                delta=delta,
                link=self.link,
                center=self.center,
                fallback=True,
            )
            return [confidence.upper(arms)]

        norms = torch.as_tensor(self.norm_bound, dtype=torch.float64, device=history.pulls.device)
        data = history.rewards, history.pulls, norms.expand(len(history.pulls))
        (cap,) = by_kernel_matrix(upper, history.arms, *data)
        return cap.masked_fill(cap == 1, torch.inf)

"""A guard's assumptions, and the regret that it allows. The arena and a study both enforce it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchkb.confidence.ball import as_radius
from torchkb.confidence.losses import loss_of
from torchkb.confidence.regret import Counts
from torchkb.models.prior.user_kernel import KernelFunction, KernelLike
from torchkb.numerics.checks import positive, probability


@dataclass(frozen=True, kw_only=True)
class Guard:
    """The fields of `bandits.Guarded`, which describes them."""

    policy: Any = None
    kernel: KernelLike
    norm_bound: float | Tensor
    link: str = "identity"
    center: Any = None
    delta: float = 0.05
    budget: float = 6.0

    def __post_init__(self) -> None:
        KernelFunction(self.kernel)
        as_radius(self.norm_bound)
        loss_of(self.link)
        probability("delta", self.delta, closed=False)
        if self.budget != math.inf:
            positive("budget", self.budget, or_zero=True)

    @property
    def assumptions(self) -> dict[str, Any]:
        """As keywords of `ConfidenceSet`."""
        names = "kernel", "norm_bound", "link", "center", "delta"
        return {name: getattr(self, name) for name in names}

    @torch.no_grad()
    def spectrum(self, arms: Tensor) -> Tensor:
        """`K` or `R x K` eigenvalues of B² k(arms, arms) / K, for `K x d` or `R x K x d` arms."""
        matrix = KernelFunction(self.kernel, arms.device)(arms, arms)
        radius = as_radius(self.norm_bound, arms.device).unsqueeze(-1)
        return radius.square() * torch.linalg.eigvalsh(matrix).clamp(min=0) / arms.shape[-2]

    def allowance(self, counts: Counts, spectrum: Tensor) -> Tensor:
        """`R x 1`: the regret that each run may have by now."""
        successes = counts.successes.sum(-1, keepdim=True)
        failures = counts.failures.sum(-1, keepdim=True)
        variance = 1 + successes * failures / (successes + failures).clamp(min=1)
        information = loss_of(self.link).information(successes, failures)
        gain = (information * spectrum).log1p().sum(-1, keepdim=True) / 2
        return self.budget * ((1 + gain) * variance).sqrt()

"""Hyperparameters that are known only roughly.

Each is positive, with a log-normal prior and a log-normal variational posterior. Expectations over
that posterior use its two points at one standard deviation. A fit averages the evidence over four
members that combine those points; predictions then use the covariance averaged over them all, so a
term that the data have not ruled out keeps its variance.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from gpytorch import Module
from torch import Tensor

MEMBERS = 4
FARTHEST = 12.0  # from its hyperprior's median that a hyperparameter may go, in spreads
#: Of an `Uncertain`'s parameters. A posterior is never wider than its prior.
LIMITS = {"centre": (-FARTHEST, FARTHEST), "log_width": (-FARTHEST, 0.0)}
_FIXED = -30.0  # a log width below any that a fit gives
# Each member's side of the posterior's centre, for hyperparameters in turn.
_SIDES = (1, 1, -1, -1), (1, -1, -1, 1), (-1, -1, 1, 1), (-1, 1, 1, -1)


class LogNormal(NamedTuple):
    """A hyperprior: its median, and its standard deviation in the logarithm."""

    median: float
    spread: float

    def times(self, factor: float) -> "LogNormal":
        return LogNormal(factor * self.median, self.spread)


class Uncertain(Module):
    """`batch x p` hyperparameters, held as the centre and log width of their posterior.

    Both are in units of the hyperprior, which they equal at 0. Hyperparameters whose places (from
    `first`) are two apart take opposite sides in each member, which suits those that trade off.
    """

    log_median: Tensor
    spread: Tensor

    def __init__(self, priors: Sequence[LogNormal], like: Tensor, first: int = 0) -> None:
        super().__init__()
        self.first = first
        self.register_buffer("log_median", like.new_tensor([math.log(p.median) for p in priors]))
        self.register_buffer("spread", like.new_tensor([p.spread for p in priors]))
        self.centre = torch.nn.Parameter(like.new_zeros(*like.shape[:-2], len(priors)))
        self.log_width = torch.nn.Parameter(torch.zeros_like(self.centre))

    def moments(self, members_of: torch.Size | None = None) -> tuple[Tensor, Tensor]:
        """Means and mean squares, `batch x p` in float64.

        With the data's batch shape in `members_of`, each member's own: `MEMBERS x batch x p`.
        """
        centre = (self.log_median + self.spread * self.centre).double()
        width = (self.spread * self.log_width.exp()).double()
        if members_of is None:
            return centre.exp() * width.cosh(), (2 * centre).exp() * (2 * width).cosh()
        sides = [_SIDES[(self.first + i) % len(_SIDES)] for i in range(len(self.spread))]
        values = (
            centre + width * width.new_tensor(sides).T.view(MEMBERS, *[1] * len(members_of), -1)
        ).exp()
        return values, values.square()

    def divergence(self) -> Tensor:
        """KL(posterior ‖ hyperprior) of each, `batch x p`."""
        return (self.centre.square() + (2 * self.log_width).expm1()) / 2 - self.log_width

    def is_fixed(self) -> bool:
        """Whether they were set by `state_at`, and have not been fitted since."""
        return bool((self.log_width <= _FIXED).all())

    def state_at(self, values: Tensor, prefix: str) -> dict[str, Tensor]:
        """`state_dict` entries that fix them at `batch x p` values, with no doubt."""
        centre = (values.to(self.spread).log() - self.log_median) / self.spread
        state = {"centre": centre, "log_width": torch.full_like(centre, _FIXED)}
        return {prefix + name: value for name, value in (self.state_dict() | state).items()}

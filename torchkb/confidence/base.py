"""What all bounds share: the data, and the questions that can be put to them."""

import copy
from abc import ABC, abstractmethod
from decimal import ROUND_CEILING, Context
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchkb.confidence.ball import Ball, Gram
from torchkb.confidence.losses import LOSSES
from torchkb.models.data.arguments import as_counts, as_points
from torchkb.models.data.rows import merge
from torchkb.models.prior.user_kernel import KernelLike
from torchkb.numerics.checks import probability

MAX_ROWS = 4096
_BLOCK = 1024  # candidates whose kernel rows are held at once


class NormBoundError(ValueError):
    """The data rule out every function within the norm bound.

    Attributes:
        smallest: The smallest norm bound that they allow.
    """

    def __init__(self, norm_bound: float, smallest: float, where: str = "") -> None:
        super().__init__(norm_bound, smallest, where)
        self.smallest = smallest

    def __str__(self) -> str:
        norm_bound, smallest, where = self.args
        shown = float(Context(4, ROUND_CEILING).create_decimal(smallest))
        least = f"is {shown:g}" if smallest > norm_bound else "is larger"
        return (
            f"The data{where} refute norm_bound={norm_bound:.6g} for this kernel and center: the "
            f"smallest that they allow {least}. If the assumptions were right, this would "
            "happen with probability at most delta."
        )


class Interval(NamedTuple):
    """Bounds of shape `batch x m`."""

    lower: Tensor
    upper: Tensor


class EpsilonBest(NamedTuple):
    """A leading arm and how far from the best it can be. Each field has the batch's shape."""

    leader: Tensor
    certified: Tensor
    gap: Tensor
    challenger: Tensor
    lower: Tensor
    upper: Tensor


class Bounds(ABC):
    """Bounds on success rates that hold at all points and all times with probability 1 − delta.

    `ConfidenceSet` describes the arguments. A subclass bounds linear functionals of the RKHS
    function; inside, runs are one flat dimension of length R and everything is float64.
    """

    _loss = LOSSES["identity"]

    def __init__(
        self,
        X: Any,
        successes: Any,
        trials: Any = None,
        *,
        kernel: KernelLike | None,
        norm_bound: Any,
        delta: float = 0.05,
        center: Any = None,
        fractional: bool = False,
    ) -> None:
        self._delta = probability("delta", delta, closed=False)
        self._fractional = fractional
        rows, successes, trials, self.batch_shape = _shared_rows(X, successes, trials, fractional)
        if (kernel is None) != (norm_bound is None):
            raise ValueError("kernel and norm_bound go together: give both.")
        self._has_kernel = kernel is not None
        if kernel is not None:
            self._ball = Ball(kernel, center, norm_bound, self.batch_shape, rows.device)
            self._gram = Gram(self._ball, rows[:0])
        self._store(rows, successes, trials)

    def bounds(self, X: Any) -> Interval:
        """Lower and upper bounds on f at `m x d` points: two `batch x m` tensors in [0, 1].

        They are differentiable in `X`, and rounded outward to its dtype.
        """
        X = self._points("X", X)
        low, high = self._latent_interval(_flat(X))
        return self._interval(self._loss.rate(low), self._loss.rate(high), X)

    def lower(self, X: Any) -> Tensor:
        """The lower bounds alone, at half the cost."""
        X = self._points("X", X)
        low = self._latent_bound(_flat(X), -1)
        low, _ = self._confine(_flat(X), low, torch.full_like(low, torch.inf))
        return self._shaped(_round(self._loss.rate(low), X.dtype, -1), X)

    def upper(self, X: Any) -> Tensor:
        """The upper bounds alone, at half the cost."""
        X = self._points("X", X)
        high = self._latent_bound(_flat(X), 1)
        _, high = self._confine(_flat(X), torch.full_like(high, -torch.inf), high)
        return self._shaped(_round(self._loss.rate(high), X.dtype, 1), X)

    def difference(self, X: Any, other: Any) -> Interval:
        """Bounds on f(X) − f(other), for `m x d` points and `m x d` or `1 x d` others.

        Where the two points are alike, these are far tighter than their own bounds imply.
        """
        X, other = self._points("X", X), self._points("other", other)
        if other.shape not in (X.shape, (1, X.shape[-1])):
            raise ValueError(
                f"other must have one row or the shape of X, {tuple(X.shape)}, "
                f"but has shape {tuple(other.shape)}."
            )
        a, b = _flat(X), _flat(other)
        ends_a, ends_b = self._latent_interval(a), self._latent_interval(b)
        b = b.expand_as(a)
        rise = self._rise(self._paired_reach(a, b), ends_a, ends_b)
        fall = self._rise(self._paired_reach(b, a), ends_b, ends_a)
        # Where these cross, no member is a rate at both points. Each point's own bounds remain.
        crossed = rise + fall < 0
        rise = torch.where(crossed, self._apart(ends_a, ends_b), rise)
        fall = torch.where(crossed, self._apart(ends_b, ends_a), fall)
        differ = (a != b).any(-1)
        return self._interval(-fall * differ, rise * differ, X)

    def above(self, X: Any, threshold: float) -> Tensor:
        """`batch x m` booleans: the points whose success rate is certified above `threshold`."""
        threshold = probability("threshold", threshold)
        return self.lower(self._points("X", X).double()) > threshold

    @torch.no_grad()
    def epsilon_best(self, arms: Any, epsilon: float, *, maximize: bool = True) -> EpsilonBest:
        """A stopping rule: is one of the `K x d` arms certified within `epsilon` of their best?

        Returns:
            `leader`, the row with the highest lower bound; `gap`, a bound on how much better any
            other row is; `certified`, whether gap <= epsilon; `challenger`, the row that sets the
            gap; and the leader's `lower` and `upper` bounds. It may be asked after every trial.
            To stop soon, try the leader and the challenger in turn.
        """
        epsilon, given = probability("epsilon", epsilon), self._as_arms(arms)
        arms, sign = given.double(), 1 if maximize else -1
        each = self._latent_interval(arms)
        leader = (each.lower if maximize else -each.upper).argmax(-1, keepdim=True)
        leaders = arms[leader.squeeze(-1)]
        own = Interval(each.lower.gather(-1, leader), each.upper.gather(-1, leader))
        reach = torch.full_like(each.lower, torch.inf)
        if self._has_kernel:
            reach = torch.cat([self._lead(part, leaders, sign) for part in arms.split(_BLOCK)], -1)
        gaps = self._rise(reach, each, own) if maximize else self._rise(reach, own, each)
        is_leader = (arms == leaders.unsqueeze(1)).all(-1)
        gap, challenger = gaps.masked_fill(is_leader, -1).max(-1)
        gap = _round(gap.clamp(min=0), given.dtype, 1)
        lower = _round(self._loss.rate(own.lower), given.dtype, -1)
        upper = _round(self._loss.rate(own.upper), given.dtype, 1)
        fields = leader, gap.double() <= epsilon, gap, challenger, lower, upper
        return EpsilonBest(*(field.reshape(self.batch_shape) for field in fields))

    def update(self, X: Any, successes: Any, trials: Any = None) -> Self:
        """These bounds with more results. This object is untouched.

        The cost follows the distinct points, not the trials, and the kernel matrix is factorised
        again only if there is a new point.
        """
        rows, successes, trials, batch = _shared_rows(
            X, successes, trials, self._fractional, like=self._rows
        )
        if batch not in ((), self.batch_shape):
            raise ValueError(
                f"successes must have the batch shape {[*self.batch_shape]}, but has {[*batch]}."
            )
        runs = len(self._trials)
        new: Self = copy.copy(self)
        new._store(
            torch.cat([self._rows, rows]),
            torch.cat([self._successes, successes.expand(runs, -1)], -1),
            torch.cat([self._trials, trials.expand(runs, -1)], -1),
        )
        return new

    @abstractmethod
    def _reach(self, cross: Tensor, variance: Tensor) -> Tensor:
        """`R x m` upper bounds on functionals of the RKHS function less its center.

        `cross` (`m x n` or `R x m x n`) holds their inner products with the rows, and `variance`
        (`m` or `R x m`) their squared norms.
        """

    def _limits(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The `R x m` latent bounds that hold without the kernel."""
        zero = X.new_zeros(len(self._trials), len(X))
        return self._loss.link.inverse(zero), self._loss.link.inverse(zero + 1)

    def _confine(self, X: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel's latent bounds at `X`, within `_limits`."""
        limits = self._limits(X)
        return low.clamp(*limits), high.clamp(*limits)

    def _store(self, rows: Tensor, successes: Tensor, trials: Tensor) -> None:
        """Hold these results in place of any others. A subclass renews what follows from them."""
        merged, successes, trials = merge(rows.expand(len(trials), -1, -1), successes, trials)
        if self._has_kernel and merged.shape[1] > MAX_ROWS:
            raise ValueError(
                f"Kernel bounds take at most {MAX_ROWS} distinct points, arms included, "
                f"but there are {merged.shape[1]}."
            )
        self._rows, self._successes, self._trials = merged[0].clone(), successes, trials
        if self._has_kernel and not torch.equal(self._rows, self._gram.rows):
            self._gram = Gram(self._ball, self._rows)

    def _points(self, name: str, X: Any) -> Tensor:
        return as_points(name, X, like=self._rows)

    def _as_arms(self, arms: Any) -> Tensor:
        arms = self._points("arms", arms)
        if arms.dim() != 2 or len(arms) == 0:
            raise ValueError(f"arms must be K x d with K >= 1, but has shape {tuple(arms.shape)}.")
        return arms

    def _latent_interval(self, X: Tensor) -> Interval:
        return Interval(*self._confine(X, self._latent_bound(X, -1), self._latent_bound(X, 1)))

    def _latent_bound(self, X: Tensor, sign: int) -> Tensor:
        if not self._has_kernel or len(X) == 0:
            return X.new_full((len(self._trials), len(X)), sign * torch.inf)
        ball, parts = self._ball, []
        for part in X.split(_BLOCK):
            reach = self._reach(sign * ball.matrix(part, self._rows), ball.variance(part))
            parts.append(ball.center(part) + sign * reach)
        return torch.cat(parts, -1)

    def _paired_reach(self, A: Tensor, B: Tensor) -> Tensor:
        """`R x m` upper bounds on the latent at each row of A less that at the same row of B."""
        if not self._has_kernel or len(A) == 0:
            return A.new_full((len(self._trials), len(A)), torch.inf)
        pairs = zip(A.split(_BLOCK), B.split(_BLOCK), strict=True)
        parts = [self._contrast(a, b, self._ball.matrix(a, b).diagonal()) for a, b in pairs]
        return torch.cat(parts, -1)

    def _lead(self, A: Tensor, leaders: Tensor, sign: int) -> Tensor:
        """`R x m` upper bounds on `sign` times the latent at A less that at each run's leader."""
        return self._contrast(A, leaders.unsqueeze(1), self._ball.matrix(leaders, A), sign)

    def _contrast(self, A: Tensor, B: Tensor, covariance: Tensor, sign: int = 1) -> Tensor:
        """`R x m` upper bounds on `sign` times the latent at A less that at B."""
        ball, shape = self._ball, B.shape[:-1]
        B = _flat(B)
        own = ball.variance(A) + ball.variance(B).view(shape)
        variance = (own - 2 * covariance).clamp(min=0) + 2 * self._gram.error * own
        cross = ball.matrix(A, self._rows) - ball.matrix(B, self._rows).unflatten(0, shape)
        offset = ball.center(A) - ball.center(B).view(shape)
        return sign * offset + self._reach(sign * cross, variance)

    def _rise(self, reach: Tensor, a: Interval, b: Interval) -> Tensor:
        """A bound on f(a) − f(b), from latent bounds on the difference and on each point."""
        joint = torch.where(reach.isfinite(), self._loss.gap(reach, *b), torch.inf)
        return torch.minimum(self._apart(a, b), joint)

    def _apart(self, a: Interval, b: Interval) -> Tensor:
        return self._loss.rate(a.upper) - self._loss.rate(b.lower)

    def _interval(self, lower: Tensor, upper: Tensor, X: Tensor) -> Interval:
        lower, upper = _round(lower, X.dtype, -1), _round(upper, X.dtype, 1)
        return Interval(self._shaped(lower, X), self._shaped(upper, X))

    def _shaped(self, values: Tensor, X: Tensor) -> Tensor:
        return values.reshape(self.batch_shape + X.shape[:-1])

    def _refuse(self, empty: Tensor, smallest: Tensor) -> None:
        """Raise for the first run whose set is empty."""
        run = int(empty.nonzero()[0])
        place = empty.view(self.batch_shape).nonzero()[0].tolist()
        where = f" of batch {place}" if self.batch_shape else ""
        raise NormBoundError(float(self._ball.radius[run]), float(smallest.flatten()[run]), where)


def _shared_rows(
    X: Any, successes: Any, trials: Any, fractional: bool, like: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, torch.Size]:
    """`n x d` rows, `R x n` counts, and the batch shape that R flattens."""
    X = as_points("X", X, like)
    if X.dim() != 2:
        raise ValueError(
            f"X must have shape n x d, but has {tuple(X.shape)}. A batch of runs shares its "
            "points: give successes and trials as batch x n x 1."
        )
    _, successes, trials = as_counts(
        X, successes, trials, ("X", "successes"), fractional=fractional
    )
    batch = trials.shape[:-1]
    flat = batch.numel(), len(X)
    return X.detach().double(), successes.reshape(flat), trials.reshape(flat), batch


def _flat(X: Tensor) -> Tensor:
    return X.double().flatten(end_dim=-2)


def _round(values: Tensor, dtype: torch.dtype, sign: int) -> Tensor:
    """`values` in `dtype`, rounded up if `sign` is 1 and down if it is −1."""
    near = values.to(dtype)
    held = near.detach()
    beyond = held.nextafter(torch.full_like(held, sign * torch.inf))
    return near + torch.where(sign * (held.double() - values) < 0, beyond - held, 0)

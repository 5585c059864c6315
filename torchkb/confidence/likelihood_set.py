"""The likelihood-ratio confidence set."""

import math
from typing import Any

import torch
from torch import Tensor

from torchkb.confidence import closed_form, reference_evidence
from torchkb.confidence.arms import Arms, arm_bounds
from torchkb.confidence.base import Bounds
from torchkb.confidence.interior import ConicProgram, dot
from torchkb.confidence.losses import IdentityLoss, Loss, loss_of
from torchkb.confidence.solver import Solver
from torchkb.models.data.rows import merge
from torchkb.models.prior.user_kernel import KernelLike
from torchkb.numerics.checks import probability, whole

_SMOOTH = 1e-6  # the tolerance at which a bound is smooth enough for a line search
_LOGIT_LIMIT = 700.0
_RESERVE = 0.005  # the prior's weight on `closed_form`, and again on other scales of the kernel


class ConfidenceSet(Bounds):
    """The functions that yes/no results leave plausible, and bounds over them.

    The set holds each f with ‖f − center‖ <= norm_bound in the kernel's RKHS whose likelihood is
    at least delta times the evidence of a GP classifier. If the true f meets the norm bound, it
    stays in the set at all times with probability 1 − delta, however the points were chosen.
    Every keyword but `fallback`, `tolerance` and `steps` must be fixed before seeing the results.

    Args:
        X: `n x d` points; n may be 0, and rows may repeat.
        successes: n counts, or `batch x n x 1` for a batch of runs on the same points.
        trials: Like `successes`. By default each row is one trial.
        kernel: A GPyTorch kernel, or a function from `m x d` and `n x d` points to `m x n`.
        norm_bound: B: a number, or one for each run. It and `kernel` may be left out if `arms`
            is given, which leaves the per-arm bounds alone.
        delta: The probability that any bound ever fails.
        link: "identity" if f itself is in the RKHS, "logit" if its log odds are.
        center: A number, or a function from `m x d` points to m values; in log odds under the
            logit link. The default is 0.
        arms: All `K x d` points of a finite domain. Each then also gets a KL bound from its own
            counts, which takes half of delta when there is a kernel.
        fractional: Successes are totals of scores that each lie in [0, 1], and f is a mean score.
        fallback: Where the data refute the norm bound, give the per-arm bounds (or 0 and 1)
            instead of raising `NormBoundError`.
        tolerance: How far outside the exact bounds to stop, as a share of the interval's width.
        steps: The most Newton steps for one bound. Fewer can only widen it.

    Example:
        >>> from gpytorch.kernels import RBFKernel
        >>> X, successes = [[0.0], [0.5], [1.0]], [2, 9, 4]
        >>> confidence = ConfidenceSet(X, successes, 500, kernel=RBFKernel(), norm_bound=0.2)
        >>> bool(confidence.upper([[0.25]]) < 0.05)
        True
    """

    _threshold: Tensor | None
    _built_solver: Solver | None

    def __init__(
        self,
        X: Any,
        successes: Any,
        trials: Any = None,
        *,
        kernel: KernelLike | None = None,
        norm_bound: Any = None,
        delta: float = 0.05,
        link: str = "identity",
        center: Any = None,
        arms: Any = None,
        fractional: bool = False,
        fallback: bool = False,
        tolerance: float = 0.005,
        steps: int = 50,
    ) -> None:
        self._loss: Loss = loss_of(link)
        if kernel is None and norm_bound is None and arms is None:
            raise ValueError("Give kernel and norm_bound, or the arms of a finite set, or both.")
        self._fallback: bool = fallback
        self._steps: int = whole("steps", steps, 0)
        self._tolerance: float = probability("tolerance", tolerance, closed=False)
        self._arms: Arms | None = None
        assumed = {"kernel": kernel, "norm_bound": norm_bound, "center": center}
        super().__init__(X, successes, trials, delta=delta, fractional=fractional, **assumed)
        if arms is not None:
            self._take_arms(self._as_arms(arms).detach().double())

    @property
    def threshold(self) -> Tensor:
        """ρ, the most negative log likelihood of a member, in the batch's shape."""
        self._require_kernel("threshold")
        if self._threshold is None:
            self._threshold = -math.log(self._each_delta) - self._log_evidence()
        return self._threshold.view(self.batch_shape)

    @threshold.setter
    def threshold(self, value: Tensor) -> None:
        self._threshold, self._built_solver = value, None

    @property
    def refuted(self) -> Tensor:
        """Whether the data rule out every function within the norm bound, for each run."""
        if not self._has_kernel or len(self._rows) == 0:
            return self._trials.new_zeros(self.batch_shape, dtype=torch.bool)
        return self._solver.empty.view(self.batch_shape)

    @property
    def smallest_norm_bound(self) -> Tensor:
        """The smallest `norm_bound` that the data allow: a lower confidence bound on the norm."""
        self._require_kernel("smallest_norm_bound")
        if len(self._rows) == 0:
            return self._trials.new_zeros(self.batch_shape)
        return self._solver.smallest_radius.view(self.batch_shape)

    def estimate(self, X: Any) -> Tensor:
        """`batch x m` success rates, in [0, 1], of the set's most likely member at `m x d` points.

        Without a kernel these are the arms' own rates, and ½ for an arm that was never tried.
        """
        X = self._points("X", X)
        flat = X.double().flatten(end_dim=-2)
        if self._has_kernel:
            latent = self._ball.center(flat).expand(len(self._trials), -1)
            if len(self._rows):
                if self.refuted.any():
                    self._refuse(self.refuted.flatten(), self.smallest_norm_bound)
                latent = latent + self._solver.estimate(self._ball.matrix(flat, self._rows))
            rates = self._loss.rate(latent)
        else:
            assert self._arms is not None
            rates = (self._successes / self._trials).nan_to_num(0.5)[:, self._arms.rows_of(flat)]
        return self._shaped(rates.to(X.dtype), X)

    @torch.no_grad()
    def regret(self, arms: Tensor, trials: Tensor, maximize: bool) -> Tensor:
        """`R x K` bounds on Σ_i trials_i (f(x) − f(x_i)), for each x of `K x d` float64 arms.

        The sum is bounded as one functional, so what x has in common with the played arms cancels.
        Under the logit link it is not linear, and the bounds are infinite.
        """
        if not isinstance(self._loss, IdentityLoss):
            return torch.full_like(trials, torch.inf)
        total, sign = trials.sum(-1, keepdim=True).clamp(min=1), 1 if maximize else -1
        shares, center = trials / total, self._ball.center(arms)
        gram, to_rows = self._ball.matrix(arms, arms), self._ball.matrix(arms, self._rows)
        cross = to_rows - (shares @ to_rows).unsqueeze(1)
        to_played, deviation = shares @ gram, gram.diagonal().sqrt()
        variance = gram.diagonal() - 2 * to_played + dot(shares, to_played)
        rounding = self._gram.error * (deviation + dot(shares, deviation)).square()
        reach = self._reach(sign * cross, variance.clamp(min=0) + rounding)
        regret = total * (sign * (center - dot(shares, center)) + reach)
        return regret.where(trials.any(-1, keepdim=True), 0)

    def update(self, X: Any, successes: Any, trials: Any = None) -> "ConfidenceSet":
        if self._arms is not None:
            self._arms.rows_of(self._points("X", X))
        return super().update(X, successes, trials)

    def _take_arms(self, arms: Tensor) -> None:
        """Make the arms the first rows, so that unplayed ones are constrained too."""
        (arms,) = merge(arms)
        self._arms = Arms(arms)
        self._arms.rows_of(self._rows)
        none = arms.new_zeros(len(self._trials), len(arms))
        self._store(
            torch.cat([arms, self._rows]),
            torch.cat([none, self._successes], -1),
            torch.cat([none, self._trials], -1),
        )

    def _store(self, rows: Tensor, successes: Tensor, trials: Tensor) -> None:
        super()._store(rows, successes, trials)
        self._threshold = self._built_solver = None
        self._row_limits = super()._limits(self._rows)
        if self._arms is not None:
            delta = self._each_delta / len(self._rows)
            lower, upper = arm_bounds(self._successes, self._trials, delta)
            self._row_limits = self._loss.link.inverse(lower), self._loss.link.inverse(upper)

    def _require_kernel(self, name: str) -> None:
        if not self._has_kernel:
            raise ValueError(f"{name} needs kernel and norm_bound.")

    @property
    def _each_delta(self) -> float:
        """The kernel's bounds and the per-arm bounds share delta if there are both."""
        return self._delta / 2 if self._has_kernel and self._arms is not None else self._delta

    def _log_evidence(self) -> Tensor:
        if len(self._rows) == 0:
            return self._trials.new_zeros(len(self._trials))
        found = self._classifier_evidence()
        program = self._program(super()._limits(self._rows), torch.zeros_like(found))
        weight = math.log(_RESERVE)
        reserve = closed_form.log_evidence(self._loss, self._gram, program, found - weight)
        return found.maximum(weight + reserve)

    def _classifier_evidence(self) -> Tensor:
        """The classifiers' weighted log evidence, at the scale of the kernel that suits the rows.

        No scale may be fitted to the data. So the prior has them all, 100^j times the kernel's
        size at two fixed points, with nearly all the weight on j = 0.
        """
        gram, error = self._gram.matrix / self._ball.size(self._rows), self._gram.error
        j = round(math.log(float(gram.diagonal().max()) or 1.0, 100))
        weight = 1 - 2 * _RESERVE
        if abs(j) > 1:
            gram, weight = gram / 100.0**j, _RESERVE / (2 * abs(j) * (abs(j) - 1))
        return math.log(weight) + reference_evidence.log_evidence(
            gram, self._successes, self._trials, error
        )

    @property
    def _solver(self) -> Solver:
        if self._built_solver is None:
            program = self._program(self._row_limits, self.threshold)
            self._built_solver = Solver(self._loss, self._gram, program)
        return self._built_solver

    def _program(self, limits: tuple[Tensor, Tensor], threshold: Tensor) -> ConicProgram:
        center = self._ball.center(self._rows).detach().expand_as(self._trials)
        # The ball itself keeps log odds within this limit, so the box can be finite.
        reach = center.abs() + 2 * self._ball.radius * self._gram.matrix.diagonal().sqrt()
        limit = reach.clamp(min=_LOGIT_LIMIT)
        low, high = limits
        return ConicProgram(
            self._successes,
            self._trials - self._successes,
            low.maximum(-limit),
            high.minimum(limit),
            center,
            threshold.reshape(-1, 1),
            self._ball.radius,
        )

    def _reach(self, cross: Tensor, variance: Tensor) -> Tensor:
        if len(self._rows) == 0:
            return self._ball.radius * variance.clamp(min=1e-300).sqrt()
        empty = self._solver.empty
        if not self._fallback and empty.any():
            self._refuse(empty, self.smallest_norm_bound)
        tolerance = min(self._tolerance, _SMOOTH) if cross.requires_grad else self._tolerance
        reach = self._solver.upper(cross, variance, tolerance, self._steps)
        return reach.masked_fill(empty.unsqueeze(-1), torch.inf)

    def _limits(self, X: Tensor) -> tuple[Tensor, Tensor]:
        low, high = super()._limits(X)
        if self._arms is None:
            return low, high
        if not self._has_kernel:
            self._arms.rows_of(X)
        row, found = self._arms.find(X)
        own_low, own_high = (limit[:, row] for limit in self._row_limits)
        return torch.where(found, own_low, low), torch.where(found, own_high, high)

    def _confine(self, X: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds that cross each other or a limit prove that no member is a rate at that point."""
        least, most = self._limits(X)
        low, high = low.maximum(least), high.minimum(most)
        crossed = low > high
        if crossed.any() and not self._fallback:
            worst = X[(low - high).argmax(-1)].detach()
            wider = Bounds.update(self, worst, worst.new_zeros(len(worst)), 0)
            self._refuse(crossed.any(-1), wider.smallest_norm_bound)
        empty = crossed.any(-1, keepdim=True)
        return torch.where(empty, least, low), torch.where(empty, most, high)

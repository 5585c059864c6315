"""Exploration that follows the Graves–Lai allocation of a ball of an RKHS."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchkb.bandits.kernels import by_kernel_matrix, rows
from torchkb.bandits.linear import apply
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.confidence.ball import Ball, Gram
from torchkb.confidence.coordinates import Coordinates
from torchkb.confidence.interior import ConicProgram
from torchkb.confidence.losses import LOSSES
from torchkb.confidence.solver import Solver, most_likely
from torchkb.models.prior.user_kernel import KernelLike
from torchkb.numerics.kl import bernoulli_kl

_TOLERANCE, _STEPS = 0.01, 25  # of the search for each alternative
_TINY = 1e-9  # a difference of rates that is rounding
_AHEAD = 4  # the leader's trials, over those of any arm that is explored


class _Plan(NamedTuple):
    """The Graves–Lai program at the estimate, with one alternative for each arm."""

    leader: Tensor  # R x 1
    gaps: Tensor  # R x K, below the leader
    costs: Tensor  # R x K, of one trial
    divergences: Tensor  # R x K x K: what a trial of each arm (last) says against each alternative
    evidence: Tensor  # R x K, against each so far; infinite if that arm is no rival


@dataclass(frozen=True, kw_only=True)
class GravesLaiTracking(Scaled):
    """Play the leader, unless an alternative with another best arm is still plausible. Then play
    the arm that tells most against such alternatives for its regret, however poor it is.

    As in OSSB (Combes, Magureanu and Proutière 2017), the Graves–Lai program is taken at an
    estimate: here the most likely rates with ‖f − center‖ ≤ `norm_bound`. Each rival arm has its
    closest alternative in that ball, which is plausible while the log likelihood ratio against it
    is below `scale` · log t. Unlike OSSB, it forces no trials, and solves the program as it goes,
    by multiplicative weights over the alternatives. Its regret is measured, not proved, and can
    be linear if the norm bound is too small.

    Args:
        kernel: As in `ConfidenceSet`, like `center`. The link is the identity.
        norm_bound: A number, or one for each run.
        refresh: The estimate and the alternatives are found again whenever t has grown by this
            share.
    """

    kernel: KernelLike
    norm_bound: float | Tensor = 1.0
    center: Any = None
    refresh: float = 0.1

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        due = 0.0
        while True:
            if history.t >= due:
                plan, due = self._plan(history), (1 + self.refresh) * history.t
                planned_at = history.pulls.clone()
            evidence = plan.evidence + apply(plan.divergences, history.pulls - planned_at)
            plausible = evidence < self.scale * history.level()
            weights = torch.where(plausible, evidence.neg().softmax(-1), 0)
            worth = apply(plan.divergences.mT, weights) / plan.costs

            # The program takes the leader's rate as known, which needs it well ahead in trials.
            wanted = history.pulls.gather(-1, worth.argmax(-1, keepdim=True))
            known = history.pulls.gather(-1, plan.leader) >= _AHEAD * wanted
            yield torch.where(plausible.any(-1, keepdim=True) & known, worth, -plan.gaps)

    def _plan(self, history: History) -> _Plan:
        level = self.scale * (history.level() + self.refresh)  # the highest until the next plan
        counts = history.rewards.double(), history.pulls.double()
        norms = torch.as_tensor(self.norm_bound, dtype=torch.float64, device=history.pulls.device)
        norms = norms.expand(len(history.pulls))

        def plan(arms: Tensor, successes: Tensor, trials: Tensor, norms: Tensor) -> _Plan:
            ball = Ball(self.kernel, self.center, norms, norms.shape, arms.device)
            return _solve(ball, arms.double(), successes, trials, level)

        leader, *rest = by_kernel_matrix(plan, history.arms, *counts, norms)
        return _Plan(leader, *(part.to(history.pulls) for part in rest))


def _solve(ball: Ball, arms: Tensor, successes: Tensor, trials: Tensor, level: float) -> _Plan:
    loss, gram, failures = LOSSES["identity"], Gram(ball, arms), trials - successes
    zeros = torch.zeros_like(trials)
    center = ball.center(arms).detach().expand_as(trials)
    program = ConicProgram(successes, failures, zeros, zeros + 1, center, zeros[:, :1], ball.radius)
    rates = most_likely(loss, Coordinates(gram, floor=0), program).z
    least_loss = loss(rates, successes, failures).sum(-1, keepdim=True)
    best, leader = rates.max(-1, keepdim=True)
    gaps = best - rates

    # For each arm, the plausible rates that put it furthest ahead of the leader.
    cross = gram.matrix - rows(gram.matrix, leader)
    solver = Solver(loss, gram, program._replace(threshold=least_loss + level))
    boldest = solver.maximizers(cross, _own_less_leader(cross, leader), _TOLERANCE, _STEPS)
    lead = _own_less_leader(boldest, leader)
    rival = lead > _TINY

    # On the way there the two tie. That is about the closest alternative in which the arm is best.
    estimate, share = rates.unsqueeze(1), (gaps / (gaps + lead)).unsqueeze(-1)
    alternatives = torch.where(rival.unsqueeze(-1), estimate.lerp(boldest, share), estimate)
    losses = loss(alternatives, successes.unsqueeze(1), failures.unsqueeze(1)).sum(-1)
    evidence = torch.where(rival, losses - least_loss, torch.inf)
    explored = torch.ones_like(rates).scatter(-1, leader, 0).unsqueeze(1)
    divergences = bernoulli_kl(estimate, alternatives).clamp(min=0) * explored

    # An arm that seems to tie with the leader is not free, while the leader's rate is in doubt.
    doubt = (best * (1 - best) / (trials.gather(-1, leader) + 1)).sqrt()
    return _Plan(leader, gaps, gaps + doubt + _TINY, divergences, evidence)


def _own_less_leader(values: Tensor, leader: Tensor) -> Tensor:
    """`R x K`: in each arm's row of `R x K x K` values, its own entry less the leader's."""
    return values.diagonal(dim1=-2, dim2=-1) - rows(values.mT, leader).squeeze(1)

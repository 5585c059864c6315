"""The part of the box that the prior is scaled to: all of it, or a window around the leader.

The effects are stated for a peak that is about as wide as the ranges. If settings far from the
leader are far worse than it, the peak is narrower, and the ranges are replaced by a window. That is
a trust region (Eriksson et al. 2019), but a function of the results alone and not of their order.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchkb.models.data.layout import Layout
from torchkb.models.data.observations import Observations
from torchkb.models.data.points import Points
from torchkb.models.posterior.derived import RelativeProcess
from torchkb.models.posterior.process import SparseProcess

#: A window's reach to either side of the leader is one of these shares of each range.
_WIDEST, _NARROWER, _REACHES = 0.35, 0.85, 36
#: It is the widest for which the trials out to `_JUDGED` times as far succeeded at least
#: `_AS_OFTEN` times as often as they would have at the leader.
_JUDGED, _AS_OFTEN = 1.6, 0.6
_CAUTION = 0.5  # standard deviations off the leader's latent, so that one lucky trial is no peak
_SHARPNESS = 30.0  # of the weights that pick the leader; they only serve to average ties
_ROUNDS = 2  # a prior of the wrong scale smooths the peak, and so misjudges its width
_FOR_A_NARROW_PEAK = 2.0  # log odds for a window that has closed in


class Candidate(NamedTuple):
    """A `batch x 3 x d` window, and its prior log odds (`batch`) against the whole box."""

    window: Tensor
    log_odds: Tensor


def find_candidate(
    solved: Callable[[Tensor, Observations], SparseProcess],
    rows: Observations,
    layout: Layout,
    odds: float,
) -> Candidate:
    """The window for a fit to try. `solved` gives the posterior of some rows under a window.

    Its odds are 0 if nothing has succeeded, or if those posteriors already favour the whole box.
    """
    whole = process = solved(layout.whole, rows)
    for _ in range(_ROUNDS):
        window, has_closed_in = _around_leader(process, layout)
        process = solved(window, process.rows)
    log_odds = math.log(odds) + _FOR_A_NARROW_PEAK * has_closed_in.double()
    _, successes, trials = rows.results()
    wanted = successes if layout.peaks.sum() > 0 else trials - successes
    is_promising = (process.q.elbo + log_odds > whole.q.elbo) & wanted.any(-1)
    return Candidate(window, log_odds.where(is_promising, -torch.inf))


def _around_leader(process: SparseProcess, layout: Layout) -> tuple[Tensor, Tensor]:
    """A window (`batch x 3 x d`) of the whole `layout`, and whether it has closed in (`batch`)."""
    compare = _of_duels if process.at_rows.sides is not None else _of_trials
    points, weights, surplus = compare(process, layout)
    unit, is_active = layout.scaled(points).clamp(0, 1), layout.active(points)
    leader, is_peaked = layout.average(weights, unit), _is_peaked(points, weights, layout)
    reaches = _WIDEST * _NARROWER ** torch.arange(_REACHES, device=unit.device).to(unit)
    distances = (
        (layout.offsets(unit, leader) * (is_peaked & is_active)).abs().amax(-1, keepdim=True)
    )
    is_judged = distances <= _JUDGED * reaches
    is_good = (surplus.unsqueeze(-1) * is_judged).sum(-2, keepdim=True) >= 0
    reach = reaches.where(is_good, reaches[-1]).amax(-1, keepdim=True)
    window = torch.cat([leader - reach, leader, leader + reach], -2)
    window = window.where(layout.is_periodic, window.clamp(0, 1))
    return window.where(is_peaked, layout.whole), ~is_good[..., 0, 0]


def _of_trials(process: SparseProcess, layout: Layout) -> tuple[Points, Tensor, Tensor]:
    """The n points, the `batch x 1 x n` weights that pick the leader, and each one's surplus.

    That is its successes less `_AS_OFTEN` of those that it would have had at the leader.
    """
    rows, sign = process.rows, layout.peaks.sum().sign()
    points, trials = process.at_rows, rows.outcomes[..., 1]
    # A setting that has never succeeded leads only if none has.
    wanted = torch.where(sign > 0, rows.outcomes[..., 0], trials - rows.outcomes[..., 0])
    is_out = (trials == 0) | ((wanted == 0) & wanted.any(-1, keepdim=True))
    score = (sign * process.q.m - process.q.v.sqrt()).masked_fill(is_out, -1e30)
    weights = (_SHARPNESS * score).softmax(-1).unsqueeze(-2)
    m, v = process.smooth_marginals(_at_leader(points, weights, layout))
    at_leader = logsigmoid(sign * m - _CAUTION * v.sqrt()).exp()
    return points, weights, trials * (logsigmoid(sign * process.q.m).exp() - _AS_OFTEN * at_leader)


def _of_duels(process: SparseProcess, layout: Layout) -> tuple[Points, Tensor, Tensor]:
    """As `_of_trials`, where a success is a win against the leader."""
    X, _, trials = process.rows.results()
    relative = RelativeProcess.to_played(process, trials)
    m, v = relative.marginals(X)
    weights = (_SHARPNESS * (m - v.sqrt())).softmax(-1).unsqueeze(-2)
    theirs, variance = relative.marginals(_at_leader(Points(X), weights, layout).X)
    wins = (m - theirs + _CAUTION * variance.sqrt()).sigmoid()
    return Points(X), weights, trials * (wins - _AS_OFTEN / 2)


def _at_leader(points: Points, weights: Tensor, layout: Layout) -> Points:
    """Each point with the leader's numbers, under its own choices and context."""
    numbers = layout.average(weights, points.X)
    return points.at(numbers.where(_is_peaked(points, weights, layout), points.X))


def _is_peaked(points: Points, weights: Tensor, layout: Layout) -> Tensor:
    """The columns that a window narrows: those with a peak that are active at the leader."""
    return (layout.peaks != 0) & (weights @ layout.active(points).to(weights) > 0.5)

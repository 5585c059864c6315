"""The part of the box that the prior is scaled to: all of it, or a window around the leader.

The effects are stated for a peak that is about as wide as the ranges. If settings far from the
leader are far worse than it, the peak is narrower, and the ranges are replaced by a window. That is
a trust region (Eriksson et al. 2019), but a function of the results alone and not of their order.
"""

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

#: A window reaches a share of each range to either side of the leader. The shares that are tried
#: form a geometric sequence.
_MAX_REACH, _REACH_RATIO, _NUM_REACHES = 0.35, 0.85, 36
#: The widest reach that passes a test is taken. By the model's rates, the trials within
#: `_TEST_RADIUS_FACTOR` reaches must succeed `_MIN_RATE_RATIO` times as often as at the leader.
_TEST_RADIUS_FACTOR, _MIN_RATE_RATIO = 1.6, 0.6
_LEADER_DEVIATIONS = 0.5  # subtracted from the leader's latent, so that one lucky trial is no peak
_SOFTMAX_SHARPNESS = 30.0  # picks the leader; a softmax in place of a maximum averages ties
_ROUNDS = 2  # the first round's prior is too wide, so it smooths the peak and misjudges its width
_NARROW_WINDOW_LOG_ODDS = 2.0  # added for a window that is narrower than the widest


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

    A window could have been drawn around any tried setting, and it is drawn around the luckiest. So
    it gets only the share of the `odds` that its settings are of all. It gets none if nothing has
    succeeded, or if the ELBO already favours the whole box.
    """
    whole = process = solved(layout.whole, rows)
    for _ in range(_ROUNDS):
        window, is_narrow = _around_leader(process, layout)
        process = solved(window, process.rows)
    X, successes, trials = rows.results()
    share = _share_inside(window, Points(X), trials > 0, layout)
    log_odds = (odds * share).log() + _NARROW_WINDOW_LOG_ODDS * is_narrow.double()
    wanted = successes if layout.peaks.sum() > 0 else trials - successes
    is_promising = (process.q.elbo + log_odds > whole.q.elbo) & wanted.any(-1)
    return Candidate(window, log_odds.where(is_promising, -torch.inf))


def _around_leader(process: SparseProcess, layout: Layout) -> tuple[Tensor, Tensor]:
    """A window (`batch x 3 x d`), and whether its reach is less than the widest (`batch`)."""
    compare = _surplus_of_duels if process.at_rows.sides is not None else _surplus_of_trials
    points, weights, surplus = compare(process, layout)
    unit = layout.scaled(points).clamp(0, 1)
    is_active = layout.active(points)
    leader = layout.average(weights, unit)
    is_peaked = _is_peaked(points, weights, layout)
    reaches = _MAX_REACH * _REACH_RATIO ** torch.arange(_NUM_REACHES, device=unit.device).to(unit)
    distances = (
        (layout.offsets(unit, leader) * (is_peaked & is_active)).abs().amax(-1, keepdim=True)
    )
    is_tested = distances <= _TEST_RADIUS_FACTOR * reaches
    is_good = (surplus.unsqueeze(-1) * is_tested).sum(-2, keepdim=True) >= 0
    reach = reaches.where(is_good, reaches[-1]).amax(-1, keepdim=True)
    window = torch.cat([leader - reach, leader, leader + reach], -2)
    window = window.where(layout.is_periodic, window.clamp(0, 1))
    return window.where(is_peaked, layout.whole), ~is_good[..., 0, 0]


def _share_inside(window: Tensor, points: Points, is_tried: Tensor, layout: Layout) -> Tensor:
    """`batch`: the share of the tried ones of `batch x n` points, counting at least one."""
    low, centre, high = window.split(1, -2)
    offsets = layout.offsets(layout.scaled(points).clamp(0, 1), centre) * layout.active(points)
    is_inside = ((low - centre <= offsets) & (offsets <= high - centre)).all(-1) & is_tried
    return is_inside.sum(-1).clamp(min=1).double() / is_tried.sum(-1).clamp(min=1)


def _surplus_of_trials(process: SparseProcess, layout: Layout) -> tuple[Points, Tensor, Tensor]:
    """The n points, the `batch x 1 x n` weights that pick the leader, and each point's surplus.

    The surplus is a point's expected successes, less `_MIN_RATE_RATIO` times those expected of
    the same trials at the leader.
    """
    rows = process.rows
    sign = layout.peaks.sum().sign()  # negative if the prior expects a trough
    points, trials = process.at_rows, rows.outcomes[..., 1]
    # A setting that has never succeeded leads only if none has.
    wanted = torch.where(sign > 0, rows.outcomes[..., 0], trials - rows.outcomes[..., 0])
    is_out = (trials == 0) | ((wanted == 0) & wanted.any(-1, keepdim=True))
    score = (sign * process.q.m - process.q.v.sqrt()).masked_fill(is_out, -1e30)
    weights = (_SOFTMAX_SHARPNESS * score).softmax(-1).unsqueeze(-2)
    m, v = process.smooth_marginals(_at_leader(points, weights, layout))
    at_leader = logsigmoid(sign * m - _LEADER_DEVIATIONS * v.sqrt()).exp()
    rates = logsigmoid(sign * process.q.m).exp()
    return points, weights, trials * (rates - _MIN_RATE_RATIO * at_leader)


def _surplus_of_duels(process: SparseProcess, layout: Layout) -> tuple[Points, Tensor, Tensor]:
    """As `_surplus_of_trials`, where a success is a win against the leader."""
    X, _, trials = process.rows.results()
    relative = RelativeProcess.to_played(process, trials)
    m, v = relative.marginals(X)
    weights = (_SOFTMAX_SHARPNESS * (m - v.sqrt())).softmax(-1).unsqueeze(-2)
    theirs, variance = relative.marginals(_at_leader(Points(X), weights, layout).X)
    wins = (m - theirs + _LEADER_DEVIATIONS * variance.sqrt()).sigmoid()
    return Points(X), weights, trials * (wins - _MIN_RATE_RATIO / 2)


def _at_leader(points: Points, weights: Tensor, layout: Layout) -> Points:
    """Each point with the leader's numbers, under its own choices and context."""
    numbers = layout.average(weights, points.X)
    return points.at(numbers.where(_is_peaked(points, weights, layout), points.X))


def _is_peaked(points: Points, weights: Tensor, layout: Layout) -> Tensor:
    """The columns that a window narrows: those with a peak that are active at the leader."""
    return (layout.peaks != 0) & (weights @ layout.active(points).to(weights) > 0.5)

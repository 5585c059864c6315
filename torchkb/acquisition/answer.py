"""The setting to recommend, and how it compares with another."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torchkb.acquisition.search.choices import Choices, LazyChoices
from torchkb.acquisition.search.region import Objective, Predicate, Region
from torchkb.models.data.rows import indices, is_among, rounded_keys, take_rows
from torchkb.models.posterior.process import PosteriorProcess, SparseProcess
from torchkb.models.stated.mixture import Mixture
from torchkb.models.stated.prediction import predict

_STEPS = 8
_CHUNK = 2048
_CONTENDERS = 16  # from the tried settings, and as many from a whole finite set
# In a box, doubt of the shape weighs on every untried point, although pooling finds a better one
# than any that was tried. So it gets back this share of its interval's width.
_ALLOWANCE = 0.12
_ALIKE = 1e-3  # of a range: a point that is so near to a tried setting is that setting
_CAUTION = 1.5
# Standard deviations of the gain over a start: 95%, since the best of many gains is overestimated.
_BETTER = 1.65
# An input goes back to its start if its own gain is under so many standard deviations, or under
# such a share of the whole gain.
_A_REASON, _NEGLIGIBLE = 1.0, 0.02
# Together they may lower the answer's bound by this share of the gain, up to so many log odds.
_SHARE, _MOST = 0.1, 0.2


def lower_bound(process: PosteriorProcess, X: Tensor) -> Tensor:
    """What a leader is sought by: at `n x d` points, the latent's mean less 1.5 deviations.

    The mean alone would recommend one success in one trial over 70 in 100.
    """
    m, v = process.marginals(X)
    return m - _CAUTION * v.sqrt()


def merit(mixture: Mixture, allowance: float = 0.0) -> Callable[[Tensor], Tensor]:
    """What answers are ranked by: at `batch x n x d` points, the lower end of the 95% interval.

    A point comes last if its estimate is above all that the tried settings' intervals allow, while
    its own interval reaches down into them. Only the prior's shape then speaks for it. An untried
    point gets an `allowance`, as a share of its interval.
    """
    tried = _best_of(partial(_optimistic, mixture), mixture.fitted.train_X.double(), _CONTENDERS)
    supported = predict(mixture, tried, 0.95).upper.amax(-1, keepdim=True)
    known = rounded_keys(mixture.fitted.train_X).sort().values

    def score(X: Tensor) -> Tensor:
        mean, lower, upper, _ = predict(mixture, X.double(), 0.95)
        is_speculative = (lower < supported) & (supported < mean)
        extra = allowance * (upper - lower) * ~is_among(rounded_keys(X), known)
        return lower + extra - is_speculative.to(lower)

    return score


@torch.no_grad()
def contenders(mixture: Mixture, region: Region, point: Tensor | None, count: int = 1) -> Tensor:
    """`batch x k x d` possible answers, by falling `merit`. Some may repeat.

    They are the best tried settings of `region`, and the `point` (`batch x d`) that a search found.
    Without that, the best untried ones join them: in a finite region, `count` and more.
    """
    if isinstance(region, Choices | LazyChoices):
        points, allowance = _of_a_finite_set(mixture, region, point, count + _CONTENDERS), 0.0
    else:
        points, allowance = _of_a_box(mixture, region, point, count + _CONTENDERS)
    return _best_of(merit(mixture, allowance), points, points.shape[-2])


def sure_gain(process: PosteriorProcess, start: Tensor, X: Tensor) -> Tensor:
    """At `n x d` points, the latent's mean gain over `start` (`d`), less 1.65 of its deviations."""
    gain, variance = against(process, X, start)
    return gain - _BETTER * variance.sqrt()


def leader(process: PosteriorProcess, region: Region, steps: int = _STEPS) -> Tensor:
    """The point (`batch x d`) with the highest `lower_bound`. It depends on the model alone."""
    return _highest(partial(lower_bound, process), process, region, steps)[0]


def answer(process: PosteriorProcess, region: Region, start: Tensor | None) -> Tensor:
    """The leader. With a `start` (`d`), it must be probably better than that.

    If it is not, the answer is the surest gain over the start, or else the start.
    """
    point = leader(process, region)
    if start is None or sure_gain(process, start, point.unsqueeze(0)) > 0:
        return point
    point, gain = _highest(partial(sure_gain, process, start), process, region, _STEPS)
    return point if gain > 0 else start


@torch.no_grad()
def nearest_to_start(
    process: PosteriorProcess, point: Tensor, start: Tensor, owners: Tensor, allows: Predicate
) -> Tensor:
    """`point` (`d`), with each input that has no reason to move back at its `start`.

    `owners` (`d`) numbers each column's input. It is backward elimination: the input with the
    weakest case goes back first, while the gain over the start stays probable and nearly whole.
    """
    whole_gain = against(process, point.unsqueeze(0), start)[0]
    least = lower_bound(process, point.unsqueeze(0)) - (_SHARE * whole_gain).clamp(max=_MOST)
    while len(moved := owners[point != start].unique()) > 1:
        reverted = torch.where(owners == moved.unsqueeze(-1), start, point)
        change, variance = against(process, reverted, point)
        strength = -change / variance.sqrt()
        may_revert = (strength < _A_REASON) | (-change < _NEGLIGIBLE * whole_gain)
        may_revert &= allows(reverted) & (sure_gain(process, start, reverted) > 0)
        may_revert &= lower_bound(process, reverted) >= least
        if not may_revert.any():
            break
        point = reverted[strength.where(may_revert, torch.inf).argmin()]
    return point


def against(process: PosteriorProcess, X: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of the latent at `batch x n x d` points less that at `other`.

    `other` is `batch x d`, and the results are `batch x n`.
    """
    read = process.beside(other := other.unsqueeze(-2))
    parts = zip(*map(read, torch.cat([other, X], -2).split(_CHUNK, -2)), strict=True)
    m, v, shared = (torch.cat(part, X.dim() - 2) for part in parts)
    variance = v[..., 1:] + v[..., :1] - 2 * shared[..., 1:, 0]
    return m[..., 1:] - m[..., :1], variance.clamp(min=1e-12)


def _of_a_finite_set(
    mixture: Mixture, region: Choices | LazyChoices, point: Tensor | None, count: int
) -> Tensor:
    parts = [] if point is None else [point.unsqueeze(-2)]
    for block in region.blocks():
        if point is None:
            parts.append(_best_of(partial(lower_bound, mixture.fitted), block, count))
        parts.append(_best_tried(mixture, block, count, filler=parts[0][..., :1, :]))
    return torch.cat(parts, -2)


def _of_a_box(
    mixture: Mixture, region: Region, point: Tensor | None, count: int
) -> tuple[Tensor, float]:
    """The contenders, and the allowance of untried ones.

    Those lie around the leader, or on the way from it to the best tried settings.
    """
    fitted = mixture.fitted
    found = leader(fitted, region) if point is None else point
    first = found.unsqueeze(-2)
    tried = _best_of(partial(_optimistic, mixture), fitted.train_X.to(found), 4 * count)
    between = [tried[..., :4, :].lerp(first, way) for way in (0.25, 0.5, 0.75)]
    pool = region.cover(
        found, torch.cat([tried, *between], -2), 5 * count, np.random.default_rng(0)
    )
    parts = [first, _best_tried(mixture, pool, count, filler=first)]

    def is_new(X: Tensor) -> Tensor:
        return torch.cdist(X, tried.expand(*X.shape[:-2], -1, -1), torch.inf).amin(-1) > _ALIKE

    if point is None:
        is_ahead = lower_bound(fitted, pool) > lower_bound(fitted, tried).amax(-1, keepdim=True)
        parts.append(_selected(pool, is_ahead & is_new(pool), filler=first))
    return torch.cat(parts, -2), _ALLOWANCE if is_new(first).all() else -_ALLOWANCE


def _best_tried(mixture: Mixture, pool: Tensor, count: int, filler: Tensor) -> Tensor:
    is_tried = is_among(rounded_keys(pool), rounded_keys(mixture.fitted.train_X).sort().values)
    return _best_of(partial(_optimistic, mixture), _selected(pool, is_tried, filler), count)


def _best_of(score: Callable[[Tensor], Tensor], points: Tensor, count: int) -> Tensor:
    """Up to `count` of `batch x n x d` points, best first."""
    scores = torch.cat([score(chunk) for chunk in points.split(_CHUNK, -2)], -1)
    order = scores.argsort(descending=True, stable=True)[..., :count]
    return take_rows(points.expand(*order.shape[:-1], -1, -1), order)


def _selected(points: Tensor, is_kept: Tensor, filler: Tensor) -> Tensor:
    """The kept ones of `batch x n x d` points. A batch member with too few repeats its `filler`."""
    first = indices(is_kept)
    points = take_rows(points.expand(*first.shape[:-1], -1, -1), first)
    return points.where(is_kept.gather(-1, first).unsqueeze(-1), filler)


def _optimistic(mixture: Mixture, X: Tensor) -> Tensor:
    """`lower_bound` at tried points, or the bound from their own trials if that is higher."""
    own = mixture.doubts.unpooled if mixture.doubts else mixture.fitted
    bound = lower_bound(mixture.fitted, X)
    return bound if own is mixture.fitted else bound.maximum(lower_bound(own, X))


def _highest(
    score: Callable[[Tensor], Tensor], process: PosteriorProcess, region: Region, steps: int
) -> tuple[Tensor, Tensor]:
    tried = process.train_X
    with torch.no_grad():
        likeliest_last = take_rows(tried, score(tried).argsort(stable=True))

    def of_single_points(X: Tensor) -> Tensor:
        return score(X.squeeze(-2).movedim(0, -2)).movedim(-1, 0)

    objective = Objective(of_single_points, _CHUNK, is_light=isinstance(process, SparseProcess))
    points, value = region.best(objective, likeliest_last, seed=0, steps=steps)
    return points.squeeze(-2), value

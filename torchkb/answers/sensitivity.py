"""Each input's average effect on the rate, and its share of the rate's variation.

The rate is drawn from the posterior at points from all over what may be chosen, in the contexts
that were told. An input's effect is the mean of those points that have each of its values, and its
share is the variance of that mean over the whole variance: the first-order index of Sobol (2001).

A table's columns are first made independent, so that every value of an input meets the same mix of
the others. The effects are then partial dependences (Friedman 2001), and not raw averages.

A conditional input's effect is over the points where it is active, and so are its differences.
"""

from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from torchkb.acquisition.search.region import sobol
from torchkb.answers.posteriors import plays_the_average
from torchkb.domains import Choice, Parameter
from torchkb.engine.engine import Engine
from torchkb.models.data.layout import column_ranges, layout_of
from torchkb.models.data.points import Points
from torchkb.models.posterior.paths import RatePaths
from torchkb.models.stated.prediction import mean_rate
from torchkb.numerics.modes import PrivateGenerator

_POINTS = 4096
_DRAWS = 2, 128  # sets of random features, and draws with each
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and in step with no grid
_BINS, _PER_BIN = 32, 64
_ALIASED = 0.98  # the share of one input's variance that another explains


class Share(float):
    """A share of the rate's variance: its posterior mean, with `lower` and `upper` ends."""

    lower: float
    upper: float

    def __new__(cls, mean: float, lower: float = 0.0, upper: float = 1.0) -> Self:
        share = super().__new__(cls, mean)
        share.lower, share.upper = lower, upper
        return share


class Effect(NamedTuple):
    """The average rate at each of an input's `values`, with its credible interval."""

    values: list[Any]
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    share: Share


@torch.no_grad()
def effects(engine: Engine, coverage: float) -> dict[str, Effect]:
    """For each input that the model sees, and that is active in some setting that may be chosen."""
    engine.require_results("explain")
    rates = _rates(engine, X := _points(engine))
    rates = rates if engine.maximize else 1 - rates
    ends, found = rates.new_tensor([1 - coverage, 1 + coverage]) / 2, {}
    active, variances = _active(engine, X), rates.var(1, correction=0) + 1e-300
    for name, parameter, columns in _inputs(engine):
        if not (rows := active[:, columns.start]).any():
            continue
        values, group_of = _groups(parameter, X[rows, columns].cpu().numpy())
        groups = torch.as_tensor(group_of, device=X.device)
        sizes, own = groups.bincount().to(rates), rates if rows.all() else rates[:, rows]
        means = rates.new_zeros(len(rates), len(sizes)).index_add_(1, groups, own) / sizes
        gaps = means - means[:, :1]
        between = (gaps.square() @ sizes - (gaps @ sizes).square() / len(groups)).relu() / len(X)
        shares = (between / variances)[1:]
        share = Share(float(shares.mean()), *shares.quantile(ends).tolist())
        lower, upper = means[1:].quantile(ends, 0).cpu().numpy()
        found[name] = Effect(values, means[0].cpu().numpy(), lower, upper, share)
    return found


def confounded(engine: Engine) -> list[tuple[str, str]]:
    """The pairs of inputs of which one has followed the other, in all the settings with results."""
    X = engine.tracker.fitted.train_inputs[0]
    bases, active = {}, _active(engine, X)
    centred = (X - X.where(active, torch.nan).nanmean(0)).where(active, 0)
    for name, _, columns in _inputs(engine):
        directions, sizes, _ = torch.linalg.svd(centred[:, columns], False)
        if (varies := sizes > 1e-6).any():
            bases[name] = directions[:, varies]
    return [
        (first, second)
        for (first, A), (second, B) in combinations(bases.items(), 2)
        if (A.T @ B).square().sum() > _ALIASED * min(A.shape[-1], B.shape[-1])
    ]


def _rates(engine: Engine, X: Tensor) -> Tensor:
    """`(1 + s) x n`: at `n x d` points, the mean rate and then s draws."""
    process = engine.tracker.fitted.process()
    with PrivateGenerator(0):
        shape = torch.Size(_DRAWS[1:])
        paths = [RatePaths(process, shape) for _ in range(_DRAWS[0])]
    draws = torch.cat([path.latent(X) for path in paths])
    if plays_the_average(engine):
        rates = process.rate(draws - draws.mean(-1, keepdim=True))
        return torch.cat([rates.mean(0, keepdim=True), rates])
    # The fitted shape says how the points vary together, and each keeps its stated distribution.
    # Surprises are left out: they are independent, and so cancel in an average.
    (m, v), stated = process.marginals(X), engine.shapes.mixture().without_surprises().at(X)
    draws = stated.draws((draws - m) / v.sqrt())
    return torch.cat([mean_rate(process.rate, stated)[None], process.rate(draws)])


def _active(engine: Engine, X: Tensor) -> Tensor:
    return layout_of(engine.tracker.specification.inputs, X.device).active(Points(X))


def _inputs(engine: Engine) -> list[tuple[str, Parameter, slice]]:
    """The name, parameter and columns of each input that the model sees."""
    parameters = engine.inputs.parameters
    columns = column_ranges(engine.tracker.specification.inputs)[-len(parameters) :]
    return [(name, p, own) for (name, p), own in zip(parameters.items(), columns, strict=False)]


def _independent(X: Tensor, columns: list[slice]) -> Tensor:
    """Points in which each input has its distribution in `X` (`n x d`), whatever the others are."""
    places = (sobol(_POINTS, X[:, : len(columns)], 0) * len(X)).long()
    parts = []
    for own, place in zip(columns, places.T, strict=True):
        order = X[:, own].unique(dim=0, return_inverse=True)[1].argsort()
        parts.append(X[order[place], own])
    return torch.cat(parts, -1)


def _points(engine: Engine) -> Tensor:
    X, results = engine.eligible.region.spread(_POINTS, 0), engine.tracker.results
    if engine.domain.rows and (count := len(engine.domain.parameters)) > 1:
        X = _independent(X, column_ranges(engine.tracker.specification.inputs)[:count])
    if not engine.inputs.context:
        return X
    # Each setting meets the contexts at even steps through the trials, from a place of its own.
    each, contexts = max(1, _POINTS // len(X)), results.X[:, X.shape[-1] :]
    order = contexts.unique(dim=0, return_inverse=True)[1].argsort(stable=True)
    steps = (np.arange(each) + (np.arange(1, len(X) + 1)[:, None] * _GOLDEN) % 1) / each
    shares = results.trials[order].cumsum(0) / results.trials.sum()
    picks = order[torch.searchsorted(shares, X.new_tensor(steps).flatten())]
    return torch.cat([X.repeat_interleave(each, 0), contexts[picks]], -1)


def _groups(parameter: Parameter, unit: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The value that stands for each group, and each point's group: a level, or a bin of numbers.

    `unit` has the parameter's columns.
    """
    if isinstance(parameter, Choice):
        codes = unit.argmax(1) if parameter.width > 1 else (unit[:, 0] > 0.5).astype(int)
        present, groups = np.unique(codes, return_inverse=True)
        return [parameter.values[code] for code in present], groups
    # Rounding undoes the trip through the cube, and the offsets of a table's equal rows.
    cells = [
        float(f"{cell:.7g}") if isinstance(cell, float) else cell
        for cell in parameter.decode(unit).tolist()
    ]
    distinct, groups = np.unique(cells, return_inverse=True)
    if len(distinct) <= min(_BINS, len(cells) // 2):
        return distinct.tolist(), groups
    bins = np.clip(len(cells) // _PER_BIN, 3, _BINS)
    groups = np.unique(
        np.sort(cells).searchsorted(cells) * bins // len(cells), return_inverse=True
    )[1]
    return [float(np.median(np.array(cells)[groups == i])) for i in range(groups.max() + 1)], groups

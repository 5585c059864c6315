"""Tests of whether the results are disturbed: by noisy runs, by shared shifts, or by drift.

Each result is a Gaussian observation of the latent, by its site. With P the precision of these
under the model, and y their departures from the prior mean, a disturbance with correlation N has
the score statistic yᵀPNPy (Lin 1997). Its null distribution is taken as a scaled χ² with the same
mean and variance (Satterthwaite 1946). The p-values are therefore approximate.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import gammaincc

from torchkb.engine.results import Results
from torchkb.models import BernoulliGP
from torchkb.models.anatomy import anatomy
from torchkb.models.data import row_keys
from torchkb.models.disturbances import KINDS
from torchkb.models.priors import Layout
from torchkb.numerics.linalg import identity_like

_MOST = 512  # results in a test: the latest half of them, and a sample of the earlier ones
_SWITCH_ON, _SWITCH_OFF = 0.002, 0.05  # p-values
# A run or a batch with this much information would feel a shift of 0.5 in the log odds. While
# there are too few to test, such a shift is presumed to be possible.
_PRECISE, _FEW_RUNS, _FEW_BATCHES = 4.0, 64, 16
_NEIGHBOURS = 6


class Diagnosis(NamedTuple):
    """`p_values` has one for each kind. The other fields are as long as the results tested.

    A surprise is a result's departure from what those before it predicted, in standard deviations;
    it is 0 for a result with too few trials to be Gaussian.
    """

    p_values: dict[str, float]
    places: Tensor
    surprises: Tensor


@torch.no_grad()
def diagnose(model: BernoulliGP, results: Results) -> Diagnosis:
    """Test each kind of disturbance, given the others that the model has."""
    places = _sample(len(results), results.X.device)
    tested = results[places]
    parts = anatomy(model, tested.X, tested.batches, tested.trials, places)
    link, (m, v) = model.belief().link, parts.marginals
    _, slope, tau = link.expected(m, v, tested.successes, tested.trials)
    # In units of each result's own noise, so that no precision is divided by.
    root = (tau + 1e-300).sqrt()
    y, scaling = slope / root + root * (m - parts.mean), torch.outer(root, root)
    kurtosis = (1 - 6 * tau / tested.trials) / root.square()

    def lower(without: str | None) -> Tensor:
        covariance = parts.steady + sum(part for k, part in parts.modelled.items() if k != without)
        scaled = covariance * scaling
        return torch.linalg.cholesky_ex(scaled + identity_like(scaled)).L

    whole = lower(None)
    p_values, usual = dict.fromkeys(parts.shapes, 1.0), torch.cholesky_inverse(whole)
    for kind, shapes in parts.shapes.items():
        if not shapes:
            continue
        precision = torch.cholesky_inverse(lower(kind)) if kind in parts.modelled else usual
        # Noisy runs would inflate every statistic, so the others are relative to the scatter.
        scatter = 1.0 if kind == "runs" else max(1.0, float(y @ precision @ y) / len(y))
        tests = [_score_test(precision, y / scatter**0.5, s * scaling, kurtosis) for s in shapes]
        p_values[kind] = min(1.0, len(tests) * min(tests))
    surprises = torch.linalg.solve_triangular(whole, y.unsqueeze(-1), upper=False).squeeze(-1)
    return Diagnosis(p_values, places, surprises * (tau >= _PRECISE))


def presumed(results: Results, layout: Layout) -> frozenset[str]:
    """The disturbances that would matter here, and that the results are too few to rule out."""
    information = results.successes * (1 - results.successes / results.trials)
    batches, total = len(results.batches.unique()), float(information.sum())
    # In a table, a run's noise differs from its row's own effect only by a repeat or a neighbour.
    repeats = len(row_keys(results.X).unique()) < len(results)
    telling = not layout.finite or repeats or (any(layout.ordered) and len(results) >= _NEIGHBOURS)
    kinds = {
        "runs": telling and len(results) <= _FEW_RUNS and total >= _PRECISE * len(results),
        "batches": 1 < batches <= min(_FEW_BATCHES, len(results) / 2)
        and total >= _PRECISE * batches,
    }
    return frozenset(kind for kind, possible in kinds.items() if possible)


def shown(p_values: dict[str, float], modelled: frozenset[str]) -> frozenset[str]:
    """The disturbances to model from now on. Two that stand in for each other are not both lost."""
    weak = [kind for kind in KINDS if kind in modelled and p_values[kind] > _SWITCH_OFF]
    kept = modelled - {max(weak, key=p_values.__getitem__, default=None)}
    return kept | {kind for kind in KINDS if p_values[kind] < _SWITCH_ON}


def _sample(count: int, device: torch.device) -> Tensor:
    places = torch.arange(count, device=device)
    if count <= _MOST:
        return places
    # Earlier results are taken eight in a row, which keeps batches together.
    earlier = places[: (count - _MOST // 2) // 8 * 8].view(-1, 8)
    kept = torch.linspace(0, len(earlier) - 1, _MOST // 16, device=device).round().long()
    return torch.cat([earlier[kept].flatten(), places[-_MOST // 2 :]])


def _score_test(precision: Tensor, y: Tensor, shape: Tensor, kurtosis: Tensor) -> float:
    weighted, solved = precision @ shape, precision @ y
    mean, diagonal = weighted.trace(), (weighted * precision).sum(-1)
    # Counts are not Gaussian, and rare successes give the statistic a long tail.
    variance = 2 * (weighted * weighted.T).sum() + (kurtosis * diagonal.square()).sum().relu()
    if not (mean > 1e-9 and variance > 0):
        return 1.0
    return float(
        gammaincc(mean.square() / variance, (solved @ shape @ solved).relu() * mean / variance)
    )

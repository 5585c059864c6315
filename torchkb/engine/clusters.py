"""Whether errors gather in some places, or fall at random: a Bayesian scan over balls."""

import torch
from torch import Tensor

from torchkb.models.data.rows import merge

_NEIGHBOURS = 64  # distinct points in the largest ball
_ENTRIES = 2**22  # distances that are held at once
# Beta priors on the chance of an error: mostly small by accident, mostly near 1 for a cause.
_ACCIDENT, _CAUSE = (1.0, 4.0), (1.0, 0.3)


def log_bayes_factor(results: Tensor, errors: Tensor) -> float:
    """How strongly some ball around one of `e x d` errors has more than its share of them.

    It weighs one chance of an error inside the ball and another outside against one for all.
    `results` (`n x d`) are the calls that gave no error.
    """
    calls = torch.cat([results, errors])
    is_error = (torch.arange(len(calls), device=calls.device) >= len(results)).to(calls)
    points, *counts = merge(calls, is_error, 1 - is_error)
    total = calls.new_tensor([len(errors), len(results)])

    def best_ball(centres: Tensor) -> float:
        distances = torch.cdist(centres, points)
        radii, nearest = distances.topk(min(_NEIGHBOURS, len(points)), largest=False)
        inside = torch.stack(counts, -1)[nearest].cumsum(-2)
        factors = _evidence(inside, _CAUSE) + _evidence(total - inside, _ACCIDENT)
        is_whole = radii.diff() > 1e-6  # a ball takes all of the points that tie, or none
        is_worse = inside[..., 0] * total[1] > inside[..., 1] * total[0]
        is_worse[:, :-1] &= is_whole
        return float(factors.where(is_worse, -torch.inf).max() - _evidence(total, _ACCIDENT))

    return max(map(best_ball, errors.split(max(1, _ENTRIES // len(points)))))


def _evidence(counts: Tensor, prior: tuple[float, float]) -> Tensor:
    """The log probability of a sequence with `... x 2` errors and results."""
    return _log_beta(counts + counts.new_tensor(prior)) - _log_beta(counts.new_tensor(prior))


def _log_beta(pairs: Tensor) -> Tensor:
    return pairs.lgamma().sum(-1) - pairs.sum(-1).lgamma()

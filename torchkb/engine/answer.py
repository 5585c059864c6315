"""The setting to recommend, and how it compares with another."""

import torch
from torch import Tensor

from torchkb.acquisition.base import RateAcquisition, Scorer
from torchkb.acquisition.region import Region
from torchkb.acquisition.search import maximize
from torchkb.models import BernoulliGP
from torchkb.models.belief import Belief

_STEPS = 8
_CAUTION = 1.5
# Standard deviations of the gain over a start: 95%, since the best of many gains is flattered.
_BETTER = 1.65


class LowerBound(RateAcquisition):
    """The latent's mean less 1.5 standard deviations; if not `maximize`, that of its negative.

    The mean alone would recommend one success in one trial over 70 in 100.
    """

    def __init__(self, model: BernoulliGP, maximize: bool = True) -> None:
        super().__init__(model)
        self.sign = 1 if maximize else -1

    def scorer(self) -> Scorer:
        belief = self.belief()

        def score(X: Tensor) -> Tensor:
            m, v = belief.marginals(X)
            return (self.sign * m - _CAUTION * v.sqrt()).squeeze(-1)

        return score


class SureGain(RateAcquisition):
    """The latent's mean gain over `start` (`d`), less 1.65 standard deviations of that gain."""

    def __init__(self, model: BernoulliGP, start: Tensor) -> None:
        super().__init__(model)
        self.start = start

    def scorer(self) -> Scorer:
        belief = self.belief()

        def score(X: Tensor) -> Tensor:
            gap, variance = against(belief, X.squeeze(-2), self.start)
            return gap - _BETTER * variance.sqrt()

        return score


def leader(model: BernoulliGP, region: Region, steps: int = _STEPS) -> Tensor:
    """The point (`d`) with the highest `LowerBound`. It depends on the model alone."""
    return _highest(LowerBound(model), model, region, steps)[0]


def answer(model: BernoulliGP, region: Region, start: Tensor | None) -> Tensor:
    """The leader. With a `start` (`d`), the surest gain over it, or itself if none is probable."""
    if start is None:
        return leader(model, region)
    point, gain = _highest(SureGain(model, start), model, region, _STEPS)
    return point if gain > 0 else start


def _highest(
    acq: RateAcquisition, model: BernoulliGP, region: Region, steps: int
) -> tuple[Tensor, Tensor]:
    tried = model.train_inputs[0]
    with torch.no_grad():
        likeliest_last = tried[acq(tried.unsqueeze(-2)).argsort(stable=True)]
    points, values = maximize(acq, region, 1, likeliest_last, seed=0, steps=steps)
    return points[0], values[0]


def against(belief: Belief, X: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance (`n`) of the latent at `n x d` points less that at `other` (`d`)."""
    read = belief.beside(other.unsqueeze(0))
    parts = zip(*map(read, torch.cat([other.unsqueeze(0), X]).split(4096)), strict=True)
    m, v, shared = (torch.cat(part) for part in parts)
    return m[1:] - m[0], (v[1:] + v[0] - 2 * shared[1:, 0]).clamp(min=1e-12)

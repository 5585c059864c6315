"""Sampling for the final answer: the trial that best tells the leader from its rivals."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from torchkb.acquisition.answer import against, leader
from torchkb.acquisition.forecasting import Forecasting, Rule
from torchkb.acquisition.lookahead import Forecast, Lookahead
from torchkb.acquisition.search.given_region import as_region, as_seed, seeks_highest
from torchkb.acquisition.search.region import Region
from torchkb.models import BernoulliGP
from torchkb.models.data.rows import take_rows
from torchkb.models.posterior.derived import NegatedProcess
from torchkb.models.posterior.process import PosteriorProcess
from torchkb.models.prior.effects.rows import RowEffect
from torchkb.models.stock import process_source
from torchkb.numerics.modes import outside_inference

#: Variance reduction favours distant, poor points, where the model is least to be trusted. So in a
#: space, a trial's worth is multiplied by exp(DISCOUNT × its latent mean).
DISCOUNT = 0.5
_RIVALS, _POOL, _STEPS = 40, 128, 1


class Rivals(NamedTuple):
    """The `leader` (`batch x d`), `batch x r x d` `points` that may beat it, and their weights."""

    leader: Tensor
    points: Tensor
    weights: Tensor


@outside_inference()
def find_rivals(process: PosteriorProcess, region: Region, random: np.random.Generator) -> Rivals:
    """A draw of the leader's plausible rivals in `region`."""
    first = leader(process, region, steps=_STEPS)
    pool = region.cover(first, process.train_X.to(first), _POOL, random)
    gap, variance = against(process, pool, first)
    # What is gained by learning about a rival follows the density of its gap at 0.
    log_weights = -(gap.square() / variance + variance.log()) / 2
    # Rivals are drawn by that gain, since the top few would all be neighbours.
    keys = log_weights + variance.log() + gap.new_tensor(random.gumbel(size=gap.shape[-1]))
    keys = keys.masked_fill((pool == first.unsqueeze(-2)).all(-1), -torch.inf)
    keys, rivals = keys.topk(min(_RIVALS, keys.shape[-1]))
    weights = log_weights.gather(-1, rivals).masked_fill(keys.isinf(), -1e300).softmax(-1)
    return Rivals(first, take_rows(pool, rivals), weights)


class Separation(Forecasting):
    """The log of the fall in Σ weight · Var(rival − leader) that one run is expected to bring.

    A run's worth is multiplied by exp(`discount` × its latent mean).
    """

    steps = 3
    _has_light_rule = True

    def __init__(
        self,
        model: Any,
        rivals: Rivals,
        discount: float,
        X_pending: Any = None,
        trials: float = 1,
        pending_trials: Any = None,
    ) -> None:
        super().__init__(model, X_pending, trials, pending_trials)
        points = torch.cat([rivals.leader.unsqueeze(-2), rivals.points], -2)
        self.X_reference = self._reference(points)
        self.weights, self.discount = rivals.weights, discount

    def rule(self, lookahead: Lookahead) -> Rule:
        def score(X: Tensor, forecast: Forecast) -> Tensor:
            shared = forecast.reference_covariance
            assert shared is not None
            fall = vecdot((shared[..., 1:] - shared[..., :1]).square(), self.weights.unsqueeze(-2))
            noise = (-forecast.log_information).exp() / self.trials
            worth = (fall + 1e-300).log() - (forecast.v + noise).log() + self.discount * forecast.m
            return worth.logsumexp(-1)

        return score


class Challenger(Separation):
    """How well a run tells the leader from its rivals: `b x q x d` points to `b` logarithms.

    For people who care only for the final answer, which `recommend` then gives. The leader is that
    answer so far, and its rivals are drawn from the points that may be better. The value is the
    expected fall in the variance of their differences from it, so the best trial may be at none of
    them. Make a new instance for each round.

    Args:
        model: A `BernoulliGP`, or a variational GP with GPyTorch's `BernoulliLikelihood`.
        X_pending: `p x d` points whose results have not come.
        choices: `n x d` possible answers, or `batch x n x d`.
        bounds: `2 x d` lower and upper ends of a box of them, or `batch x 2 x d`.
        maximize: If false, the best answer has the lowest rate. The default is the model's.
        trials: The trials that each new point will get.
        pending_trials: The trials of each pending point. The default is `trials`.
        seed: Fixes the rivals. The default takes one number from torch's generator.

    Example:
        >>> from torchkb import select
        >>> arms = [[0.1], [0.5], [0.9]]
        >>> model = BernoulliGP(arms, [10, 700, 7], trials=[100, 1000, 10])
        >>> select(Challenger(model, choices=arms), choices=arms)[0].tolist()
        [[0.9]]
    """

    def __init__(
        self,
        model: Any,
        X_pending: Any = None,
        *,
        choices: Any = None,
        bounds: Any = None,
        maximize: bool | None = None,
        trials: float = 1,
        pending_trials: Any = None,
        seed: int | None = None,
    ) -> None:
        process, discount = process_source(model)(), discount_for(model, DISCOUNT)
        region = as_region(model, choices, bounds, process.train_X)
        if not seeks_highest(model, maximize):
            process, discount = NegatedProcess(process), -discount
        rivals = find_rivals(process, region, np.random.default_rng(as_seed(seed)))
        super().__init__(model, rivals, discount, X_pending, trials, pending_trials)


def discount_for(model: Any, in_a_space: float) -> float:
    """There is none in a finite set, where each setting has an effect of its own."""
    is_finite = isinstance(model, BernoulliGP) and model.specification.effect(RowEffect)
    return 0.0 if is_finite else in_a_space

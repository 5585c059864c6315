"""A model's prior at its own results, taken apart for tests of what it lacks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchkb.models.bernoulli_gp import BernoulliGP
from torchkb.models.classifier import kinds_of, rows
from torchkb.models.data import same_rows
from torchkb.models.disturbances import time_correlations, timescale_of


class Anatomy(NamedTuple):
    """A model at n results, part by part: vectors of length n, and `n x n` covariances."""

    marginals: tuple[Tensor, Tensor]  # of the latent that each result met, disturbances and all
    mean: Tensor  # of the prior
    steady: Tensor
    modelled: dict[str, Tensor]  # by kind
    shapes: dict[str, list[Tensor]]  # of the covariances that each kind would add, if it could show


def anatomy(
    model: BernoulliGP, X: Tensor, times: Tensor, trials: Tensor, places: Tensor
) -> Anatomy:
    """For a `classifier`, at results that are given as to `rows`."""
    belief, kinds = model.model.belief(), kinds_of(model)
    whole: Any = belief.prior.covariance
    effect: Any = belief.prior.effect
    surface, points = (whole.surface, whole.points) if kinds else (whole, effect)
    steady = surface.against(X)(X) + (0 if points is None else points * same_rows(X, X))
    when = times.to(X).unsqueeze(-1)
    timescale = whole.timescale if "drift" in kinds else timescale_of(when)
    batch, near = time_correlations(when, when, timescale)
    own, moving = torch.diag((trials > 1).to(X)), near * (steady - surface.constant)
    modelled = {
        "runs": lambda: effect * own,
        "batches": lambda: whole.batches * batch,
        "drift": lambda: whole.drift * near + whole.movement * moving,
    }
    changes = not batch.all()
    shapes = {
        "runs": [own] if own.any() else [],
        "batches": [batch.to(X)] if changes and batch.sum() >= 1.5 * len(X) else [],
        "drift": [near, moving] if changes else [],
    }
    marginals = belief.marginals(rows(X, times, trials, places, kinds))
    return Anatomy(marginals, surface.mean(X), steady, {k: modelled[k]() for k in kinds}, shapes)

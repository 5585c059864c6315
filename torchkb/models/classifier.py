"""The engine's model: the default prior for a known layout, with or without disturbances."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchkb.models.belief import SparseBelief
from torchkb.models.bernoulli_gp import BernoulliGP, with_latent
from torchkb.models.disturbances import NO_BATCH, DisturbedKernel
from torchkb.models.doubt import Uncertain
from torchkb.models.priors import Hyperpriors, Layout
from torchkb.models.surface_kernel import SurfaceKernel
from torchkb.numerics.links import LINKS


class DisturbedGP(BernoulliGP):
    """A classifier of rows (see `rows`) that is read at plain settings, as they are now."""

    kinds: frozenset[str]
    _reading: tuple[SparseBelief, SparseBelief] | None = None

    def belief(self) -> SparseBelief:
        whole = self.model.belief()
        if self._reading is None or self._reading[0] is not whole:
            now, prior = self._now() + NO_BATCH, whole.prior._replace(effect=None)
            plain = partial(_with_columns, time=now)
            reading = replace(whole, prior=prior, transform=plain, train_X=self.train_inputs[0])
            self._reading = whole, reading
        return self._reading[1]

    def condition_on_observations(self, X: Any, Y: Any, trials: Any = None) -> Self:  # type: ignore[override]
        """With more rows. Plain settings, such as fantasies, are a batch after the latest."""
        if X.shape[-1] == self.train_inputs[0].shape[-1]:
            X = _with_columns(X, self._now() + 1)
        return super().condition_on_observations(X, Y, trials)

    @property
    def train_inputs(self) -> tuple[Tensor]:
        return (self.model.rows.X[..., :-2],)

    def _now(self) -> float:
        return float(self.model.rows.X[..., -2].detach().max())

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_reading": None}


def classifier(
    X: Tensor,
    successes: Tensor,
    trials: Tensor,
    layout: Layout,
    priors: Hyperpriors,
    kinds: frozenset[str] = frozenset(),
) -> BernoulliGP:
    """The default model of `batch x n x d` points, or with `kinds` of `n x (d + 2)` `rows`."""
    model: BernoulliGP
    if kinds:
        kernel = DisturbedKernel(X, layout, priors, kinds)
        model = DisturbedGP(X, successes, trials, covar_module=kernel, fractional=True)
        model.kinds, effect = kinds, priors.disturbance if "runs" in kinds else None
    else:
        kernel = SurfaceKernel(X, LINKS["logit"], layout, priors)
        model = BernoulliGP(X, successes, trials, covar_module=kernel, fractional=True)
        effect = priors.point_effect if layout.finite else None
    model.model.prior.point_effect = effect and Uncertain([effect], X, first=2)
    model.model.table_rows = layout.rows
    return model


@torch.no_grad()
def inherit(model: BernoulliGP, earlier: BernoulliGP) -> None:
    """Start `model`'s next fit where that of `earlier` ended, in all that they have in common."""
    same_parts = kinds_of(model) == kinds_of(earlier)
    theirs = dict(earlier.named_parameters())
    for name, parameter in model.named_parameters():
        if same_parts or ".sizes." in name:
            parameter.copy_(theirs[name])


def sketched(
    model: BernoulliGP, X: Tensor, successes: Tensor, trials: Tensor
) -> BernoulliGP | None:
    """`model` with a few more results, unless they surprise it: see `sketch.py`."""
    latent = model.model.sketched(X, successes, trials)
    return None if latent is None else with_latent(model, latent)


def rows(X: Tensor, times: Tensor, trials: Tensor, places: Tensor, kinds: frozenset[str]) -> Tensor:
    """`X` (`n x d`) as a classifier with these `kinds` takes it: with any, `n x (d + 2)`.

    A column that is not needed is 0, so that more rows merge. A run is numbered by its place in the
    order told, from 1. Single trials have 0, since a run of one has no noise of its own.
    """
    if not kinds:
        return X
    needed = times * bool(kinds - {"runs"}), (places + 1) * (trials > 1) * ("runs" in kinds)
    return torch.cat([X, torch.stack(needed, -1).to(X)], -1)


def kinds_of(model: BernoulliGP) -> frozenset[str]:
    """The disturbances that a model has."""
    return model.kinds if isinstance(model, DisturbedGP) else frozenset()


def _with_columns(X: Tensor, time: float) -> Tensor:
    return pad(pad(X.double(), (0, 1), value=time), (0, 1))

"""A model kept up with its results, as a value."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.engine import diagnosis
from torchkb.engine.results import Results
from torchkb.engine.settings import Settings
from torchkb.models import BernoulliGP
from torchkb.models.classifier import classifier, inherit, kinds_of, rows, sketched
from torchkb.models.priors import Layout

NONE: frozenset[str] = frozenset()


class Stage(NamedTuple):
    """A model of the first `known` results."""

    model: BernoulliGP
    known: int

    @property
    def kinds(self) -> frozenset[str]:
        return kinds_of(self.model)


@dataclass(frozen=True)
class Tracker:
    """Results, and the model of them. No method changes it.

    A model's sites and hyperparameters depend a little on the path that led to them. So there is
    one path, from the `anchor` through the refit that is due, and only `advance` moves the anchor.
    Reading changes no later suggestion, and a stored anchor resumes a run exactly.
    """

    settings: Settings
    layout: Layout
    results: Results
    anchor: Stage
    fit_at: int = 0  # the number of results at the last refit that the schedule asks for
    # Models derived from the anchor, by `fit_at` and count. Later trackers share the refit.
    _derived: dict[tuple[int, int], Stage] = field(default_factory=dict, repr=False)

    @classmethod
    def new(cls, settings: Settings, layout: Layout, like: Tensor) -> "Tracker":
        """With no results, for points like `like` (`batch x n x d`)."""
        results = Results.none(like)
        return cls(settings, layout, results, _build(settings, layout, results, NONE))

    def observe(self, fresh: Results) -> "Tracker":
        """This tracker with later results. Nothing is fitted until a model is read."""
        results, fit_at = self.results + fresh, self.fit_at
        count = start = len(self.results)
        totals = results.trials.flatten()[: len(results)].cumsum(0)
        last, *trials = torch.cat([totals[:fit_at][-1:].sum(0, True), totals[start:]]).tolist()
        for _, together in groupby(fresh.told.tolist()):
            count += len([*together])
            if self.settings.refit_due((fit_at, last), (count, trials[count - start - 1])):
                fit_at, last = count, trials[count - start - 1]
        refit = {key: stage for key, stage in [*self._derived.items()] if key == (fit_at, fit_at)}
        return replace(self, results=results, fit_at=fit_at, _derived=refit)

    @property
    def stage(self) -> Stage:
        """The stage of every result."""
        return self._stage(len(self.results))

    @property
    def model(self) -> BernoulliGP:
        """The model of every result."""
        return self.stage.model

    def advance(self, may_lag: bool = False) -> "Tracker":
        """With the anchor moved up to the present, unless it `may_lag` and a sketch will do."""
        return self if may_lag and self._sketch else self.anchored(self.stage)

    def ready(self, may_lag: bool) -> "Tracker":
        """What is known without a solve: a sketch of every result, or else the anchor's alone."""
        if may_lag and self._sketch:
            return self.anchored(self._sketch)
        known = self.anchor.known
        return replace(self, results=self.results[:known], fit_at=min(known, self.fit_at))

    def anchored(self, anchor: Stage) -> "Tracker":
        """With this anchor in place of its own."""
        return replace(self, anchor=anchor, _derived={})

    def build(self, results: Results, kinds: frozenset[str] = NONE) -> Stage:
        """A model of `results` alone, with the prior's hyperparameters."""
        return _build(self.settings, self.layout, results, kinds)

    def refit(self, stage: Stage, results: Results) -> Stage:
        """A model of `results`, of which `stage` knows the first, with all that they teach."""
        if not self.settings.disturbances:
            return self._fitted(stage, results, NONE)
        presumed = diagnosis.presumed(results, self.layout)
        stage = self._fitted(stage, results, stage.kinds | presumed)
        p_values = diagnosis.diagnose(stage.model, results).p_values
        kinds = diagnosis.shown(p_values, stage.kinds - presumed) | presumed
        return stage if kinds == stage.kinds else self._fitted(stage, results, kinds)

    @cached_property
    def _sketch(self) -> Stage | None:
        model, known = self.anchor
        late = self.results[known:]
        few = 0 < len(late) <= self.settings.lag(model.train_inputs[0].shape[-2])
        if not few or known < self.fit_at:
            return None
        quick = sketched(model, _rows(late, known, self.anchor.kinds), late.successes, late.trials)
        return None if quick is None else Stage(quick, len(self.results))

    def _stage(self, count: int) -> Stage:
        if count == self.anchor.known:
            return self.anchor
        if (key := (self.fit_at, count)) not in self._derived:
            if count == self.fit_at:
                stage = self.refit(self.anchor, self.results[:count])
            else:
                refitted = self.anchor.known < self.fit_at
                earlier = self._stage(self.fit_at) if refitted else self.anchor
                stage = _conditioned(earlier, self.results[:count])
            self._derived[key] = stage
        return self._derived[key]

    def _fitted(self, stage: Stage, results: Results, kinds: frozenset[str]) -> Stage:
        if kinds or stage.kinds:  # the rows and the timescale are made anew
            earlier, stage = stage.model, self.build(results, kinds)
            inherit(stage.model, earlier)
        else:
            stage = _conditioned(stage, results)
        stage.model.fit()
        return stage


def _build(settings: Settings, layout: Layout, results: Results, kinds: frozenset[str]) -> Stage:
    model = classifier(*_arguments(results, 0, kinds), layout, settings.prior_for(layout), kinds)
    model.model.tolerance = settings.tolerance
    return Stage(model, len(results))


def _conditioned(stage: Stage, results: Results) -> Stage:
    later = _arguments(results[stage.known :], stage.known, stage.kinds)
    return Stage(stage.model.condition_on_observations(*later), len(results))


def _arguments(
    results: Results, first: int, kinds: frozenset[str]
) -> tuple[Tensor, Tensor, Tensor]:
    return _rows(results, first, kinds), results.successes[..., None], results.trials[..., None]


def _rows(results: Results, first: int, kinds: frozenset[str]) -> Tensor:
    """A classifier's, for results whose places in the order told begin at `first`."""
    places = torch.arange(first, first + len(results), device=results.X.device)
    return rows(results.X, results.batches, results.trials, places, kinds)

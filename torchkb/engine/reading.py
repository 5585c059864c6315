"""The answers that a model gives, in the user's settings and rates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchkb.acquisition.derived import none_of
from torchkb.acquisition.region import EmptyRegion
from torchkb.domains import Setting
from torchkb.engine import stopping
from torchkb.engine.answer import LowerBound
from torchkb.engine.contexts import averaged
from torchkb.engine.improvement import Improvement, improvement
from torchkb.engine.ranking import ranked
from torchkb.engine.scope import EVERYTHING, Scope
from torchkb.engine.state import State
from torchkb.models import BernoulliGP, Prediction
from torchkb.numerics.checks import probability

_SEARCHED, _REPORTED = 16, 256  # contexts that stand for all, in a search and in a stated rate
_RIVALS_IN_CONTEXT = 192


@dataclass(frozen=True, slots=True)
class Recommendation:
    """A setting, with the posterior mean of its success rate and a Bayesian credible interval."""

    params: dict[str, Any] = field(hash=False)
    index: int | None
    mean: float
    lower: float
    upper: float


class Reading(State):
    """Whatever part of the context is not given is averaged over, as often as it was told."""

    def recommend(self, coverage: float, scope: Scope = EVERYTHING) -> Recommendation:
        """The strategy's answer."""
        return self._described(self._leader("recommend", scope).unsqueeze(0), coverage, scope)[0]

    def top(
        self, count: int, coverage: float, scope: Scope, pending: Sequence[Setting] = ()
    ) -> list[Recommendation]:
        """Up to `count` answers, best first. Those that may not repeat are ranked by their mean."""
        self.require_results("recommend")
        model, region = self.model_in(scope.context), self.fenced(scope, scope.repeat)[0]
        if scope.repeat:
            first, score = self._leader("recommend", scope).unsqueeze(0), LowerBound(model).scorer()
            points = ranked(lambda X: score(X.unsqueeze(-2)), region, count, first, model)
            # Apart, so that the first is `recommend`'s to the last digit.
            parts = [part for part in points.tensor_split([1]) if len(part)]
            return [one for part in parts for one in self._described(part, coverage, scope)]
        taken = torch.cat([self.tracker.results.X, self.encode(pending)])
        chosen, contexts = taken.tensor_split([self.domain.width], -1)
        here = (contexts == self._overwritten(contexts, scope.context)).all(-1)
        try:
            rest = region.where(none_of(chosen[here]))
        except EmptyRegion:
            return []
        points = ranked(lambda X: _log_odds(model, X), rest, count, chosen[:0], model)
        return self._described(points, coverage, scope)

    def probability_best(self, epsilon: float, scope: Scope = EVERYTHING) -> float:
        """The probability that no setting beats the answer by more than `epsilon`."""
        leader, model = self._leader("compare", scope), self.model_in(scope.context)
        random = np.random.default_rng(self.seed)
        pool = self.fenced(scope)[0].cover(leader, model.train_inputs[0], 2048, random)
        fewer = [_RIVALS_IN_CONTEXT] if len(scope.context) < len(self.inputs.observed) else []
        return stopping.probability_best(model, leader, pool, epsilon, random, *fewer)

    def improvement(self, than: Setting, coverage: float, scope: Scope = EVERYTHING) -> Improvement:
        """How much better the answer's rate is than that of `than`."""
        coverage, offer = probability("coverage", coverage, closed=False), self.offer_in(scope)
        new, old = offer.encode([*offer.decode(self._leader("compare", scope).unsqueeze(0)), than])
        return improvement(self.model_in(scope.context, _REPORTED), new, old, coverage)

    def predict(self, settings: Sequence[Setting], coverage: float) -> Prediction:
        """The success rate at n settings, each in its own context."""
        if all(len(setting.context) == len(self.inputs.observed) for setting in settings):
            parts = torch.stack(self.tracker.model.predict(self.encode(settings), coverage))
        else:
            groups: dict[tuple[Any, ...], list[int]] = {}
            for place, setting in enumerate(settings):
                groups.setdefault(tuple(setting.context.items()), []).append(place)
            parts = (X := self.offer.encode(settings)).new_empty(4, len(X))
            for context, places in groups.items():
                model = self.model_in(dict(context), _REPORTED)
                parts[:, places] = torch.stack(model.predict(X[places], coverage))
        mean, lower, upper, worth = parts
        if self.maximize:
            return Prediction(mean, lower, upper, worth)
        return Prediction(1 - mean, 1 - upper, 1 - lower, worth)

    def model_in(self, context: Mapping[str, Any], most: int = _SEARCHED) -> BernoulliGP:
        """The model of the chosen columns alone."""
        if not self.inputs.context:
            return self.tracker.model
        results = self.tracker.results
        contexts, trials = results.X[:, self.domain.width :], results.trials
        if len(context) == len(self.inputs.observed):
            contexts, trials = contexts.new_zeros(1, contexts.shape[-1]), trials.new_ones(1)
        else:
            self.require_results("average over")
        return averaged(self.tracker.model, self._overwritten(contexts, context), trials, most)

    def _overwritten(self, contexts: Tensor, known: Mapping[str, Any]) -> Tensor:
        return contexts.new_tensor(self.inputs.in_context(contexts.cpu().numpy(), known))

    def _leader(self, purpose: str, scope: Scope) -> Tensor:
        self.require_results(purpose)
        return self.strategy.recommend(self.model_in(scope.context), *self.fenced(scope, True))

    def _described(self, X: Tensor, coverage: float, scope: Scope) -> list[Recommendation]:
        settings = [s._replace(context=scope.context) for s in self.offer_in(scope).decode(X)]
        rates = torch.stack(self.predict(settings, coverage)[:3], -1).tolist()
        pairs = zip(settings, rates, strict=True)
        return [Recommendation(dict(s.params), s.row, *rate) for s, rate in pairs]


def _log_odds(model: BernoulliGP, X: Tensor) -> Tensor:
    belief = model.belief()
    return belief.link.moments(*belief.marginals(X))[0]

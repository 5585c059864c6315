"""A second classifier, of where calls end in errors, and the part of a region that it allows.

Errors also come at random, as from a flaky network. So settings are barred only around errors that
chance does not explain, and a setting's risk is compared with the usual risk. The evidence needed
grows with the calls, as KL-UCB's level does, so a setting that was unlucky is tried again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.acquisition.search.region import Predicate, Region
from torchkb.acquisition.search.restricted import none_of
from torchkb.engine.clusters import log_bayes_factor
from torchkb.models import BernoulliGP
from torchkb.models.data.layout import Input, Number
from torchkb.models.data.points import Points
from torchkb.models.data.rows import merge
from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.prior.effects.intercept import Intercept
from torchkb.models.prior.effects.main_effects import MainEffects
from torchkb.models.prior.effects.matern import Matern
from torchkb.models.prior.effects.pairs import Pairs
from torchkb.models.prior.effects.rows import RowEffect
from torchkb.models.prior.hyperpriors import LogNormal
from torchkb.models.prior.specification import Specification
from torchkb.numerics.caching import cached_property

# Edges are sharp and a single row may be at fault, so these are rougher than the effects on a rate.
_EDGES = Matern(LogNormal(3.7, 0.75), LogNormal(0.2, 0.5, in_log_odds=False))
_FAULTY_ROWS = RowEffect(LogNormal(2.2, 0.75))
_TOLERANCE = 1e-3  # nats, of the sites
_MIN_BAYES_FACTOR_PER_CALL = 4.0  # above it, the errors count as clustered
_MIN_RESULTS_TO_TEST = 12
_LEVEL = 0.3  # times log calls: the nats by which one error must stand out
# Each (factor, extra) limits the odds of an error to factor × the usual odds + extra. A search
# whose best setting is at the limit meets errors about as often as the limit allows.
_LIMIT_FOR_TRIALS, _LIMIT_FOR_ANSWERS = (2.5, 0.04), (1.25, 0.01)
_SAMPLE_SIZE = 256  # points that represent a region
_CHUNK = 4096


class _Fit(NamedTuple):
    model: BernoulliGP
    results: int
    errors: Tensor


@dataclass(frozen=True)
class Feasibility:
    """The `n x d` points of calls that gave `results`, in the order told, and `errors`.

    Its model depends on these alone and not on when it is read, so a resumed run is exact with
    nothing stored. With no error there is no model.

    A rule is a predicate on a region's points, which lack the c columns of the context. It averages
    over `k x c` contexts. A rule is None if it bars nothing, and never bars a whole region.
    """

    inputs: tuple[Input, ...]
    discrete: bool  # whether a setting may be at fault all by itself
    results: Tensor
    errors: Tensor
    _fits: dict[str, _Fit] = field(default_factory=dict, repr=False)  # shared with later copies

    def fit(self) -> None:
        """Do now whatever fitting `for_trials` will need."""
        if self._errors_cluster:
            self._model.process()

    def for_trials(self, region: Region, contexts: Tensor) -> Predicate | None:
        """The rule for which settings may be tried."""
        if not self._errors_cluster:
            return None
        odds = self._odds(contexts)
        everywhere = odds(region.spread(_SAMPLE_SIZE, 0))
        if not len(self.results):  # There is no usual risk yet, so allow the safest quarter.
            return lambda X: odds(X) <= everywhere.quantile(0.25) * (1 + 1e-9)
        limit = self._limit(everywhere, *_LIMIT_FOR_TRIALS)
        if (proven := self._proven()).all():
            return lambda X: odds(X) <= limit

        def is_by_accident(X: Tensor) -> Tensor:
            return ~proven[torch.cdist(X, self.errors[:, : X.shape[-1]]).argmin(-1)]

        return lambda X: (odds(X) <= limit) | torch.cat([*map(is_by_accident, X.split(_CHUNK))])

    def for_answers(self, region: Region, contexts: Tensor) -> Predicate | None:
        """The rule for answers: settings with low odds of an error, and those shown to work.

        A setting works if it has more results than errors, or has a result and may still be tried.
        """
        if not (len(self.errors) and len(self.results)):
            return None
        odds, may_try = self._odds(contexts), self.for_trials(region, contexts)
        limit = self._limit(odds(region.spread(_SAMPLE_SIZE, 0)), *_LIMIT_FOR_ANSWERS)
        calls, is_error, _ = _calls(self.results, self.errors)
        chosen = calls.X[:, : calls.X.shape[-1] - contexts.shape[-1]]
        settings, errors, results = merge(chosen, is_error, 1 - is_error)
        works = results > errors
        works |= (results > 0) & (True if may_try is None else may_try(settings))
        unproven = none_of(settings[works])
        return lambda X: ~unproven(X) | (odds(X) <= limit)

    @cached_property
    def _errors_cluster(self) -> bool:
        """Whether the errors cluster. With too few results to test that, two errors suffice."""
        results, errors = len(self.results), len(self.errors)
        if errors < 2 or results < max(errors, _MIN_RESULTS_TO_TEST):
            return errors > 1
        needed = math.log(_MIN_BAYES_FACTOR_PER_CALL * (results + errors))
        return log_bayes_factor(self.results, self.errors) > needed

    @torch.no_grad()
    def _proven(self) -> Tensor:
        """For each error, whether the odds there are plainly above the usual."""
        m, v = self._model.process().marginals(self.errors)
        level = _LEVEL * math.log(len(self.results) + len(self.errors))
        return m - (2 * level * v).sqrt() > self._usual_odds.log()

    @cached_property
    def _usual_odds(self) -> Tensor:
        """The odds of an error where calls do give results."""
        return self._odds(self.results.new_zeros(1, 0))(self.results[-_SAMPLE_SIZE:]).quantile(0.3)

    def _limit(self, everywhere: Tensor, factor: float, extra: float) -> Tensor:
        """The highest odds allowed. If a whole region is risky, its safest part counts as usual."""
        safest = everywhere.kthvalue(1 + len(everywhere) // 64).values
        return factor * self._usual_odds.maximum(safest) + extra

    def _odds(self, contexts: Tensor) -> Callable[[Tensor], Tensor]:
        """The median odds of an error, so that uncertainty alone bars nothing."""
        process, k = self._model.process(), len(contexts)

        @torch.no_grad()
        def chunk(X: Tensor) -> Tensor:
            points = torch.cat([X.repeat(k, 1), contexts.repeat_interleave(len(X), 0)], -1)
            m = process.marginals(points)[0].view(k, len(X))
            return m.sigmoid().sum(0) / (-m).sigmoid().sum(0)

        return lambda X: torch.cat([*map(chunk, X.split(_CHUNK // k))])

    @cached_property
    def _model(self) -> BernoulliGP:
        """Fitted afresh whenever either kind of call has doubled, and conditioned on the rest."""
        results = _rounded_down(len(self.results), 1.02)  # so that a round's cost stays flat
        if not self._is_cached("conditioned", results, self.errors):
            first = _rounded_down(results, 2)
            early = self.errors[: _rounded_down(len(self.errors), 2)]
            if not self._is_cached("fitted", first, early):
                model = BernoulliGP.declared(
                    self._specification(), *_calls(self.results[:first], early)
                )
                self._fits["fitted"] = _Fit(model.fit(), first, early)
            later = _calls(self.results[first:results], self.errors[len(early) :])
            model = self._fits["fitted"].model.plus(*later, _TOLERANCE)
            self._fits["conditioned"] = _Fit(model, results, self.errors)
        return self._fits["conditioned"].model

    def _specification(self) -> Specification:
        inputs = (
            replace(one, dome=0.0, centre=0.5) if isinstance(one, Number) else one
            for one in self.inputs
        )
        effects = Intercept(), MainEffects(), Pairs(), _EDGES, *[_FAULTY_ROWS] * self.discrete
        return Specification(tuple(inputs), effects, Binomial())

    def _is_cached(self, kind: str, results: int, errors: Tensor) -> bool:
        kept = self._fits.get(kind)
        return kept is not None and kept.results == results and torch.equal(kept.errors, errors)


def _calls(results: Tensor, errors: Tensor) -> tuple[Points, Tensor, Tensor]:
    """A classifier's arguments, with an error for a success."""
    Y = torch.cat([torch.zeros_like(results[:, 0]), torch.ones_like(errors[:, 0])])
    return Points(torch.cat([results, errors])), Y, torch.ones_like(Y)


def _rounded_down(count: int, growth: float) -> int:
    """`count`, rounded down to a sequence of whole numbers that grows by the factor `growth`."""
    step = 0
    while (following := max(step + 1, int(step * growth))) <= count:
        step = following
    return step

"""What an engine's posterior says, in the user's settings and rates.

Whatever part of the context is not given is averaged over, as often as it was told.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchkb.acquisition.answer import (
    answer,
    contenders,
    merit,
    nearest_to_start,
    sure_gain,
)
from torchkb.acquisition.choices import Choices, LazyChoices
from torchkb.acquisition.derived import none_of
from torchkb.acquisition.region import EmptyRegion
from torchkb.domains import Setting
from torchkb.engine import model_choice, stopping
from torchkb.engine.contexts import averaged
from torchkb.engine.engine import Engine
from torchkb.engine.improvement import Improvement, difference
from torchkb.engine.ranking import ranked
from torchkb.engine.scope import EVERYTHING, Scope
from torchkb.models import Prediction, prediction
from torchkb.models.data import merge, rounded, same_rows
from torchkb.models.inputs import layout_of
from torchkb.models.mixture import Mixture
from torchkb.models.process import PosteriorProcess, SparseProcess
from torchkb.models.relative import RelativeProcess
from torchkb.numerics.checks import probability

_SEARCHED, _REPORTED = 16, 512  # contexts that stand for all, in a search and in a stated rate
_RIVALS_IN_CONTEXT = 192
_SPARE = 256  # further rows on a shortlist
_BETTER = 0.9  # the least stated chance that an answer beats the start
_AVERAGED = 128  # settings that stand for all, in the average that a duel is stated against


@dataclass(frozen=True, slots=True)
class Recommendation:
    """A setting, with the posterior mean of its success rate and a Bayesian credible interval.

    `trials` is how many it has had itself. If that is 0, its rate rests on other settings' results.
    """

    params: dict[str, Any] = field(hash=False)
    index: int | None
    mean: float
    lower: float
    upper: float
    trials: int = 0


def recommend(engine: Engine, coverage: float, scope: Scope = EVERYTHING) -> Recommendation:
    """The answer."""
    return describe(engine, answer_point(engine, "recommend", scope)[None], coverage, scope)[0]


def answer_point(engine: Engine, purpose: str, scope: Scope = EVERYTHING) -> Tensor:
    """The answer as a point (`d`) of the chosen columns. `purpose` is for the error if none is."""
    engine.require_results(purpose)
    mixture, (region, start) = mixture_in(engine, scope.context), engine.region(scope, True)
    if start is None:
        return contenders(mixture, region, None)[0]
    eligible, safe = engine.eligible_in(scope), engine.safe(scope, for_answers=True)
    owners = layout_of(engine.tracker.specification.inputs, start.device).owners[: len(start)]

    def allows(X: Tensor) -> Tensor:
        return eligible.contains(X) if safe is None else eligible.contains(X) & safe(X)

    process = mixture.fitted
    point = nearest_to_start(process, answer(process, region, start), start, owners, allows)
    points = merge(contenders(mixture, region, point))[0]
    for point in points[sure_gain(process, start, points) > 0]:
        if difference(mixture, point, start, 0.95).probability >= _BETTER:
            return point
    return start


def top(
    engine: Engine, count: int, coverage: float, scope: Scope, pending: Sequence[Setting] = ()
) -> list[Recommendation]:
    """Up to `count` answers: `recommend`'s, and then others by their intervals' worse ends."""
    engine.require_results("recommend")
    if not scope.repeat:
        return _top_untried(engine, count, coverage, scope, pending)
    mixture, region = mixture_in(engine, scope.context), engine.region(scope, True)[0]
    first = answer_point(engine, "recommend", scope).unsqueeze(0)
    if isinstance(region, Choices | LazyChoices):
        points = merge(torch.cat([first, contenders(mixture, region, None, count)]))[0][:count]
    else:
        points = ranked(merit(mixture), region, count, first, mixture.fitted.train_X)
    # Apart, so that the first is `recommend`'s to the last digit.
    rest = describe(engine, points[1:], coverage, scope) if len(points) > 1 else []
    rest.sort(key=lambda one: -one.lower if engine.maximize else one.upper)
    return describe(engine, first, coverage, scope) + rest


def probability_best(engine: Engine, epsilon: float, scope: Scope = EVERYTHING) -> float:
    """The probability that no setting beats the answer by more than `epsilon`."""
    leader, mixture = answer_point(engine, "compare", scope), mixture_in(engine, scope.context)
    random = np.random.default_rng(engine.seed)
    pool = engine.region(scope)[0].cover(leader, mixture.fitted.train_X, 2048, random)
    fewer = [_RIVALS_IN_CONTEXT] if len(scope.context) < len(engine.inputs.observed) else []
    return stopping.probability_best(mixture, leader, pool, epsilon, random, *fewer)


def improvement(
    engine: Engine, of: Setting | None, than: Setting, coverage: float, scope: Scope = EVERYTHING
) -> Improvement:
    """How much better the rate `of` one setting is `than` another's. None is the answer."""
    coverage, eligible = probability("coverage", coverage, closed=False), engine.eligible_in(scope)
    engine.require_results("compare")
    if of is None:
        (of,) = eligible.decode(answer_point(engine, "compare", scope).unsqueeze(0))
    new, old = eligible.encode([of, than])
    return difference(stated_mixture(engine, scope.context), new, old, coverage)


def predict(engine: Engine, settings: Sequence[Setting], coverage: float) -> Prediction:
    """The success rate at n settings, each in its own context."""
    is_whole = all(len(setting.context) == len(engine.inputs.observed) for setting in settings)
    if is_whole and not plays_the_average(engine):
        mixture = engine.shapes.mixture()
        parts = torch.stack(prediction.predict(mixture, engine.encode(settings), coverage))
    else:
        groups: dict[tuple[Any, ...], list[int]] = {}
        for place, setting in enumerate(settings):
            groups.setdefault(tuple(setting.context.items()), []).append(place)
        parts = (X := engine.eligible.encode(settings)).new_empty(4, len(X))
        for context, places in groups.items():
            mixture = stated_mixture(engine, dict(context))
            parts[:, places] = torch.stack(prediction.predict(mixture, X[places], coverage))
    mean, lower, upper, worth = parts
    if engine.maximize:
        return Prediction(mean, lower, upper, worth)
    return Prediction(1 - mean, 1 - upper, 1 - lower, worth)


def describe(engine: Engine, X: Tensor, coverage: float, scope: Scope) -> list[Recommendation]:
    """The settings and rates of `n x d` points of the chosen columns."""
    results = engine.tracker.results
    chosen, contexts = results.played.tensor_split([engine.domain.width], -1)
    is_same = same_rows(rounded(X), rounded(chosen))
    is_here = (contexts == _overwritten(engine, contexts, scope.context)).all(-1)
    of_each_side = results.trials.repeat_interleave(len(chosen) // len(results))
    trials = ((is_same & is_here).to(X) @ of_each_side).long().tolist()

    # Decoding may change a number's last digit, so a tried setting is returned as it was told.
    settings, (was_told, places) = engine.eligible_in(scope).decode(X), is_same.max(-1)
    for index, place in enumerate(places.where(was_told, -1).tolist()):
        if place >= 0 and settings[index].row is None:
            settings[index] = engine.played[place]
    settings = [setting._replace(context=scope.context) for setting in settings]
    rates = torch.stack(predict(engine, settings, coverage)[:3], -1).tolist()
    return [
        Recommendation(dict(setting.params), setting.row, mean, lower, upper, count)
        for setting, (mean, lower, upper), count in zip(settings, rates, trials, strict=True)
    ]


def cross_validate(engine: Engine, folds: int, order: Sequence[int]) -> Tensor:
    """The rate of each result, taken in `order`, by a model fitted without its fold."""
    engine.require_results("cross-validate")
    tracker = engine.tracker
    if len(order) < 2:
        raise ValueError("cross_validate needs two results or more: one to hold out, one to fit.")
    results = tracker.results[tracker.results.told.new_tensor(order)]
    fold_of = results.told.new_tensor(assign_folds(len(results), folds))
    rates = torch.empty_like(results.trials)
    for fold in range(min(folds, len(results))):
        rest = results[fold_of != fold]
        model = model_choice.fit(tracker.specification, rest, tracker.settings.in_time)
        process, held_out = model.process(), results[fold_of == fold]
        if engine.has_duels:
            marginals = process.smooth_marginals(held_out.points(tracker.specification))
            rates[fold_of == fold] = process.rate.mean(*marginals)
        else:
            rates[fold_of == fold] = model.predict(held_out.X).mean
    return rates if engine.maximize else 1 - rates


def assign_folds(count: int, folds: int) -> np.ndarray:
    """Each result's fold. They are drawn, since every k-th row of a grid may be of one level."""
    return np.random.default_rng(0).permutation(count) % folds


def process_in(engine: Engine, context: Mapping[str, Any]) -> PosteriorProcess:
    """The fitted shape of `mixture_in`, by itself."""
    return _for_ranking(engine, context, engine.tracker.fitted.process())


def mixture_in(engine: Engine, context: Mapping[str, Any]) -> Mixture:
    """The posterior that ranks settings, over the chosen columns alone.

    In duels it is against the settings that have played, since they are the best known.
    """
    return engine.shapes.mixture(partial(_for_ranking, engine, context))


def stated_mixture(engine: Engine, context: Mapping[str, Any]) -> Mixture:
    """The posterior whose rates are reported. In duels it is against the start, or the average."""
    return engine.shapes.mixture(partial(_for_stating, engine, context))


def plays_the_average(engine: Engine) -> bool:
    """Whether a rate is the chance to beat a setting of average strength."""
    return engine.has_duels and engine.start is None


def _top_untried(
    engine: Engine, count: int, coverage: float, scope: Scope, pending: Sequence[Setting]
) -> list[Recommendation]:
    """By their mean rates."""
    process = process_in(engine, scope.context)
    taken = torch.cat([engine.tracker.results.played, engine.encode(pending)])
    chosen, contexts = taken.tensor_split([engine.domain.width], -1)
    here = (contexts == _overwritten(engine, contexts, scope.context)).all(-1)
    try:
        rest = engine.region(scope)[0].where(none_of(chosen[here]))
    except EmptyRegion:
        return []
    # The fitted shape is quick to read, so it makes a shortlist of a finite set.
    listed = count + _SPARE * isinstance(rest, Choices | LazyChoices)
    points = ranked(partial(_log_odds, process), rest, listed, chosen[:0], process.train_X)
    found = describe(engine, points, coverage, scope)
    return sorted(found, key=lambda one: -one.mean if engine.maximize else one.mean)[:count]


def _for_ranking(
    engine: Engine, context: Mapping[str, Any], whole: SparseProcess
) -> PosteriorProcess:
    process = _averaged(engine, context, whole, _SEARCHED)
    if not engine.has_duels:
        return process
    return RelativeProcess.to_played(process, engine.tracker.fitted.train_trials)


def _for_stating(
    engine: Engine, context: Mapping[str, Any], whole: SparseProcess
) -> PosteriorProcess:
    if not plays_the_average(engine):
        return _averaged(engine, context, whole, _REPORTED)
    settings = engine.eligible.region.spread(_AVERAGED, 0)
    process = _averaged(engine, context, whole, _REPORTED // 16)
    return RelativeProcess(process, settings, torch.ones_like(settings[:, 0]))


def _averaged(
    engine: Engine, context: Mapping[str, Any], whole: SparseProcess, most: int
) -> PosteriorProcess:
    """On average over at `most` so many contexts."""
    if not engine.inputs.context:
        return whole
    results = engine.tracker.results
    contexts, trials = results.X[:, engine.domain.width :], results.trials
    if len(context) == len(engine.inputs.observed):
        contexts, trials = contexts.new_zeros(1, contexts.shape[-1]), trials.new_ones(1)
    else:
        engine.require_results("average over")
    return averaged(whole, _overwritten(engine, contexts, context), trials, most)


def _overwritten(engine: Engine, contexts: Tensor, known: Mapping[str, Any]) -> Tensor:
    return contexts.new_tensor(engine.inputs.in_context(contexts.cpu().numpy(), known))


def _log_odds(process: PosteriorProcess, X: Tensor) -> Tensor:
    return process.link.moments(*process.marginals(X))[0]

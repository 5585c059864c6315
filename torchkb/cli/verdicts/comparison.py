"""One setting against another: the gain, whether it is real, and the trials that would tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

from torchkb.answers import sequential
from torchkb.answers.improvement import Improvement
from torchkb.cli.verdicts import scores
from torchkb.cli.verdicts.study_summary import header_of
from torchkb.domains import Choice
from torchkb.study import Record, Study

WELL_TRIED = 10  # trials; with fewer, a setting's rate rests mostly on similar settings
_INTERVAL = 2 * NormalDist().inv_cdf(0.975)  # standard deviations

Params = Mapping[str, Any]


class Comparison(NamedTuple):
    """How a setting compares with a reference.

    Attributes:
        better: The chance that it is truly better, as `worse` is that it is truly worse.
        more_trials: Of the two together, to settle it. None if the gain is too small to say.
        is_linked: Whether shared batches, or games, tie it to the reference. A verdict needs that.
    """

    params: Params
    gain: Improvement
    better: float
    worse: float
    more_trials: int | None
    is_linked: bool

    @property
    def is_better(self) -> bool:
        return self.is_linked and self.better >= sequential.SETTLED

    @property
    def is_worse(self) -> bool:
        return self.is_linked and self.worse >= sequential.SETTLED


class _Estimate(NamedTuple):
    """A gain, its size and error in log odds, and the trials of the two that it is `worth`."""

    gain: Improvement
    log_odds: float
    error: float
    worth: float


def compare(
    study: Study, pairs: Sequence[tuple[Params, Params]], batch: str | None, comparisons: int
) -> list[Comparison]:
    """The first of each pair against the second. `comparisons` is how many might be claimed."""
    results = [record for record in study.history if record.status == "done"]
    trials, found = trials_by_setting(results), []
    estimate = _in_duels if header_of(study).outcome.has_rival else _in_rates
    groups = _groups(study, results, batch)
    for new, old in pairs:
        gain, log_odds, error, worth = estimate(study, new, old, trials)
        better, worse = (
            sequential.chance_better(sign * log_odds, error, comparisons) for sign in (1, -1)
        )
        growth = sequential.growth_needed(log_odds, error, comparisons)
        more = None if growth is None else _two_digits((growth - 1) * worth)
        is_linked = not groups or key(new) in _linked(groups, key(old))
        found.append(Comparison(new, gain, better, worse, more, is_linked))
    return found


def key(params: Params) -> tuple[Any, ...]:
    return tuple(params.items())


def sides(record: Record) -> list[Params]:
    """Its setting, and in a duel its rival."""
    return [side.params for side in record.setting.sides]


def trials_by_setting(results: Sequence[Record]) -> Counter[tuple[Any, ...]]:
    trials = Counter[tuple[Any, ...]]()
    for record in results:
        trials.update(dict.fromkeys(map(key, sides(record)), record.trials))
    return trials


def _in_rates(study: Study, new: Params, old: Params, trials: Counter[Any]) -> _Estimate:
    gain = study.improvement(of=new, than=old)
    rate = float(study.predict([new, old]).mean.mean())
    slope = rate * (1 - rate)  # of the rate against its log odds
    error = (gain.upper - gain.lower) / _INTERVAL / slope
    own = trials[key(new)], trials[key(old)]
    worth = sum(own) if min(own) >= WELL_TRIED else max(sum(own), 4 / (slope * error**2))
    return _Estimate(gain, gain.mean / slope, error, worth)


def _in_duels(study: Study, new: Params, old: Params, trials: Counter[Any]) -> _Estimate:
    """The gain is how far the score between the two is from a half."""
    mean, variance = map(float, scores.log_odds(study, [(new, old)]))
    (score,) = scores.scores(study, [(new, old) if study.maximize else (old, new)])
    error, (rate, lower, upper) = math.sqrt(variance), score
    gain = Improvement(rate - 0.5, lower - 0.5, upper - 0.5, NormalDist().cdf(mean / error))
    return _Estimate(gain, mean, error, 1 / (rate * (1 - rate) * variance))


def _groups(study: Study, results: Sequence[Record], batch: str | None) -> list[set[Any]]:
    """The settings that ran side by side: in each batch, or in each duel between mere names."""
    if header_of(study).outcome.has_rival:
        kinds = [*study.domain.parameters.values()]
        are_names = len(kinds) <= 1 and all(isinstance(kind, Choice) for kind in kinds)
        return [{*map(key, sides(record))} for record in results if are_names]
    members = defaultdict(set)
    for record in results:
        members[record.context.get(batch or "")].add(key(record.params))
    return [*members.values()]


def _linked(groups: list[set[Any]], setting: tuple[Any, ...]) -> set[Any]:
    """The settings that shared a group with this one, or with one that did, and so on."""
    linked = {setting}
    while joining := [own for own in groups if own & linked and not own <= linked]:
        linked = linked.union(*joining)
    return linked


def _two_digits(count: float) -> int:
    whole = math.ceil(count)
    return round(whole, 2 - len(str(whole)))

"""The answer to the user's question, which opens the output and the report."""

import warnings
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from torchkb.cli.formatting import aligned, brief, chance, gain, interval, listed, named, percent
from torchkb.cli.verdicts import scores, study_summary
from torchkb.cli.verdicts.comparison import (
    WELL_TRIED,
    Comparison,
    Params,
    compare,
    key,
    sides,
    trials_by_setting,
)
from torchkb.domains import Choice, Table
from torchkb.domains.conditions import Conditions
from torchkb.study import EmptyRegion, Recommendation, Study

_RIVALS = 10  # settings that are compared
_THRESHOLDS = 12  # that are listed


class Verdict(NamedTuple):
    """A headline, the sentences that back it, and each setting's comparison with a control.

    `best` is the setting to show, if the headline does not name it.
    """

    headline: str
    sentences: Sequence[str] = ()
    comparisons: Sequence[Comparison] = ()
    best: Recommendation | None = None
    is_comparison: bool = False

    def lines(self) -> list[str]:
        """For the terminal."""
        lines = [self.headline, *([f"  {named(self.best.params)}"] if self.best else [])]
        lines += self.sentences
        if len(self.comparisons) > 1:
            rows = [
                (named(c.params), gain(*c.gain[:3], unit=""), chance_of(c), state_of(c))
                for c in self.comparisons
            ]
            header = "setting", "gain in points (95% interval)", "chance of a real gain", "verdict"
            lines += aligned([header, *rows])
        return lines


def find_verdict(
    study: Study,
    control: Params | None = None,
    batch: str | None = None,
    target: float | None = None,
) -> Verdict:
    """For a study with results."""
    with warnings.catch_warnings(action="ignore"):  # The findings of `check` are shown apart.
        if target:
            return _thresholds(study, target, batch)
        results = [record for record in study.history if record.status == "done"]
        trials = trials_by_setting(results)
        if control is None:
            well_tried = {own for own, count in trials.items() if count >= WELL_TRIED}
            return _best(study, well_tried, batch)
        if not trials[key(control)]:
            return Verdict(
                f"The control, {_called(study, control)}, has no results to compare with yet."
            )
        others = {key(own): own for r in results for own in sides(r) if own != control}
        try:
            rivals = study.top(_RIVALS, among=[*others.values()]) if others else []
        except EmptyRegion:  # All lie outside the space.
            rivals = []
        if not rivals:
            return Verdict(
                f"There is nothing to compare with the control, {_called(study, control)}, yet."
            )
        pairs = [(rival.params, control) for rival in rivals]
        return _against_control(study, control, compare(study, pairs, batch, len(pairs)))


def chance_of(comparison: Comparison) -> str:
    return chance(comparison.better) if comparison.is_linked else "unknown"


def state_of(comparison: Comparison) -> str:
    """Where a comparison stands, in a few words."""
    if not comparison.is_linked:
        return "never run side by side"
    if comparison.is_better or comparison.is_worse:
        return "better" if comparison.is_better else "worse"
    if comparison.more_trials is None:
        return "too close to tell"
    side = "ahead" if comparison.gain.mean > 0 else "behind"
    return f"{side} so far: about {comparison.more_trials:,} more trials would tell"


def _called(study: Study, params: Params) -> str:
    """A setting in a sentence: by its name, if one column has a different one for each setting."""
    domain = study.domain
    for name, value in params.items():
        cells = domain.columns[name] if isinstance(domain, Table) else []
        if isinstance(value, str) and (len(params) == 1 or 1 < len({*cells}) == len(cells)):
            return f'"{brief(value, 60)}"'
    return f"({named(params)})"


def _against_control(study: Study, control: Params, found: list[Comparison]) -> Verdict:
    found.sort(key=lambda c: (not c.is_better, not c.is_linked, c.is_worse, -c.gain.mean))
    first, reference = found[0], f"the control, {_called(study, control)}"
    rival = _called(study, first.params)
    if first.is_better:
        headline = f"{rival} beats {reference}."
    elif all(comparison.is_worse for comparison in found):
        others = f"all {len(found)} settings compared with it are" if found[1:] else f"{rival} is"
        headline = f"Keep {reference}: {others} worse."
    else:
        headline = f"It is too early to say whether {'any setting' if found[1:] else rival} beats "
        headline += f"{reference}."
    return Verdict(headline, _evidence(study, first, control), found, is_comparison=True)


def _best(study: Study, well_tried: set[tuple[Any, ...]], batch: str | None) -> Verdict:
    best, *rivals = study.top(_RIVALS)
    if study.start or not rivals or not {key(best.params), key(rivals[0].params)} <= well_tried:
        rate = interval(best.mean, best.lower, best.upper)
        headline = f"The best setting found has a success rate of {rate}."
        if usual := study_summary.usual_rival(study):
            score = scores.score_in_words(best.mean, best.lower, best.upper)
            headline = f"Against {usual}, the best setting found scores {score}."
        over_start = study_summary.gain_over_start(study, best)
        sentences = [study_summary.own_trials(best), *([over_start] if over_start else [])]
        return Verdict(headline, sentences, best=best)
    among = "" if len(well_tried) == study.domain.rows else " of the settings that are well tried"
    rivals = [rival for rival in rivals if key(rival.params) in well_tried]
    found = compare(study, [(best.params, rival.params) for rival in rivals], batch, 1)
    # The leader is the best only if it beats the rival that comes nearest.
    closest, rival = min(
        zip(found, rivals, strict=True), key=lambda p: (p[0].is_linked, p[0].better)
    )
    leader = _called(study, best.params)
    headline = f"{leader} is the best{among}."
    if not closest.is_better:
        headline = (
            f"So far it is a tie: it is too early to say whether {leader} beats "
            f"{_called(study, rival.params)}."
        )
    return Verdict(headline, _evidence(study, closest, rival.params), is_comparison=True)


def _evidence(study: Study, comparison: Comparison, reference: Params) -> list[str]:
    new, old = _called(study, comparison.params), _called(study, reference)
    if study_summary.header_of(study).outcome.has_rival:
        return _evidence_of_duels(study, comparison, reference)
    rates = study.predict([comparison.params, reference]).mean.tolist()
    if not comparison.is_linked:
        return [
            f"{new} and {old} never ran in the same batch, so a difference between them cannot be "
            "told from a shift between batches. Run them side by side."
        ]
    context = study.inputs.observed
    average = f", on average over {listed(context)}" if context else ""
    return [
        f"{new} has a success rate of {percent(rates[0])}, against {percent(rates[1])} for "
        f"{old}{average}.",
        f"The gain is {gain(*comparison.gain[:3])}, and the chance of a real gain is "
        f"{chance(comparison.better)}.",
        *_outlook(comparison, "trials of the two together"),
    ]


def _evidence_of_duels(study: Study, comparison: Comparison, reference: Params) -> list[str]:
    new, old = _called(study, comparison.params), _called(study, reference)
    if not comparison.is_linked:
        return [f"No chain of games links {new} with {old}. Let them play each other."]
    (score,) = scores.scores(study, [(comparison.params, reference)])
    return [
        f"Against {old}, {new} scores {scores.score_in_words(*score)}.",
        f"The chance of a real gain is {chance(comparison.better)}.",
        *_outlook(comparison, "games between the two"),
    ]


def _outlook(comparison: Comparison, trials: str) -> list[str]:
    if (more := comparison.more_trials) is None:
        return ["A difference this small would take over 100 times the trials to show."]
    sentence = f"If the difference is as it looks, about {more:,} more {trials} would settle it."
    return [sentence] if more else []


def _thresholds(study: Study, target: float, batch: str | None) -> Verdict:
    """Along each number, for each mix of labels. Other numbers are held at the start."""
    chosen, observed = study.domain.parameters, study.inputs.observed
    numbers = [name for name, kind in chosen.items() if not isinstance(kind, Choice)]
    if not numbers:
        return Verdict("A threshold lies along an input that is a number, and there is none.")
    if numbers[1:] and not study.start:
        advice = f"Of {listed(numbers, 8)}, pass all but one to --context or --ignore."
        return Verdict("A threshold lies along one input, and here there are several.", [advice])
    labels = {name: kind.values for name, kind in chosen.items() if isinstance(kind, Choice)}
    for name, kind in observed.items():
        if isinstance(kind, Choice) and name != batch and len(kind.values) <= _THRESHOLDS:
            labels[name] = kind.values
    excludes, cases = Conditions(study.inputs.parameters).excludes, {}
    for along, *values in product(numbers, *labels.values()):
        at = dict(zip(labels, values, strict=True))
        at = {name: value for name, value in at.items() if not excludes(name, at)}
        if not excludes(along, at):
            cases[along, key(at)] = along, at
    sentences = [_threshold(study, target, *case) for case in [*cases.values()][:_THRESHOLDS]]
    headline = f"Where the success rate crosses {100 * target:g}%:"
    if len(cases) == 1:
        headline = f"{headline} {sentences.pop()}"
    if averaged := [name for name in observed if name not in labels]:
        sentences.append(f"That is on average over {listed(averaged, 8)}.")
    if numbers[1:]:
        sentences.append("The other numbers are held at the start.")
    if len(cases) > _THRESHOLDS:
        sentences.append(f"These are the first {_THRESHOLDS} of {len(cases):,}.")
    return Verdict(headline, sentences)


def _threshold(study: Study, target: float, along: str, at: Params) -> str:
    case = f"With {named(at)}: " if at else ""
    try:
        value, lower, upper, bounded = study.threshold(target, along, at)
    except ValueError as error:
        return f"{case}{error}"
    beyond = "" if bounded else " That reaches an end of the range, so it may lie beyond."
    return f"{case}{along} = {value:.4g} ({lower:.4g} to {upper:.4g}).{beyond}"

"""The text with which `run` and `report` describe a study."""

from torchkb.cli.experiment import input_lines, tally
from torchkb.cli.formatting import chance, gain, interval, named
from torchkb.cli.outcomes import limits_in_words
from torchkb.study import Recommendation, Study
from torchkb.study.header import Header


def header_of(study: Study) -> Header:
    """What the study was declared with, such as its kind of outcome."""
    return study._synced.header  # noqa: SLF001


def usual_rival(study: Study, start: str = "the start") -> str | None:
    """What a rate is against, if the study is of duels."""
    if not header_of(study).has_duels:
        return None
    return start if study.start else "an average setting"


def study_lines(study: Study) -> list[tuple[str, str]]:
    """Its inputs, start and goal, as headings and lines."""
    lines = input_lines("Inputs", study.domain.parameters)
    lines += input_lines("Context", study.inputs.observed)
    if study.start:
        lines.append(("Start", named(study.start)))
    if outcome := header_of(study).measured:
        lines.append(("Outcome", limits_in_words(outcome.at_least, outcome.at_most)))
    return [*lines, ("Goal", f"the {'highest' if study.maximize else 'lowest'} success rate")]


def results(study: Study) -> str:
    """How many successes, trials and crashes there have been."""
    history = study.history
    counts = [(r.successes or 0, r.trials) for r in history if r.status == "done"]
    crashes = sum(record.status == "error" for record in history)
    if not crashes:
        return tally(counts)
    return f"{tally(counts)} and {crashes:,} {'crash' if crashes == 1 else 'crashes'}"


def own_trials(best: Recommendation) -> str:
    """What a stated rate rests on."""
    if not best.trials:
        return "That setting has not been tried: its rate is estimated from the others."
    return f"That setting has had {best.trials:,} {'trial' if best.trials == 1 else 'trials'}."


def gain_over_start(study: Study, best: Recommendation) -> str | None:
    """How the best compares with the start, if there is one."""
    if study.start is None:
        return None
    if best.params == study.start:
        return "Keep the start: no other setting has been shown to be better."
    mean, lower, upper, probability = study.improvement(of=best)
    if header_of(study).has_duels:
        return f"The chance that it is better than the start is {chance(probability)}."
    start = interval(*(float(part) for part in study.predict(study.start)[:3]))
    return (
        f"The start's rate is {start}. The gain is {gain(mean, lower, upper)}, and the chance of "
        f"any gain is {chance(probability)}."
    )

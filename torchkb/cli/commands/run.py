"""`torchkb run`."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torchkb.cli.commands.program import Crash, Program, Unreadable
from torchkb.cli.formatting import aligned, brief, counted, interval, printable, say
from torchkb.cli.sheets.results import NO_LIMITS, limits_in_words, measured, success_range
from torchkb.cli.sheets.space_file import read_space
from torchkb.cli.verdicts import study_summary
from torchkb.models import Measured
from torchkb.study import Study

_REPORTS = 10  # lines of progress in a log, where there is no bar


class _UnusableProgram(KeyboardInterrupt):
    """The program cannot be run, or its output cannot be read.

    It is a KeyboardInterrupt so that `optimize` stops and leaves the call pending, and does not
    record an error against the setting.
    """


class _Objective:
    """Runs the program, and prints progress when there is no terminal for a bar.

    A study that takes no values gets the count of those between the `limits`.
    """

    def __init__(
        self, program: Program, study: Study, budget: int, trials: int, limits: tuple[float, float]
    ) -> None:
        self._limits = limits
        self._takes_values = study_summary.header_of(study).outcome.limits != NO_LIMITS
        self._program, self._budget, self._trials = program, budget, trials
        self._done, self._lock = study.total_trials, threading.Lock()

    def __call__(self, params: dict[str, Any], seed: int) -> float | list[float]:
        try:
            result = self._program(params, seed)
        except (Unreadable, OSError) as error:
            if not self._done:
                raise _UnusableProgram(f"The program gave no result: {error}.") from None
            raise Crash(str(error)) from None
        with self._lock:
            before, self._done = self._done, self._done + self._trials
            is_due = before * _REPORTS // self._budget < self._done * _REPORTS // self._budget
            if is_due and not sys.stderr.isatty():
                print(f"{self._done:,} of {self._budget:,} trials", file=sys.stderr, flush=True)
        if isinstance(result, list) and not self._takes_values:
            return sum(self._limits[0] <= value <= self._limits[1] for value in result)
        return result


def tune(
    space: Path,
    command: Sequence[str],
    *,
    budget: int,
    jobs: int,
    storage: Path | None,
    trials: int,
    exit_code: bool,
    timeout: float | None,
    max_crashes: int,
    at_least: float | None,
    at_most: float | None,
    minimize: bool,
    acquisition: str | None,
    seed: int | None,
) -> None:
    """Run the command until the budget is spent, and print the answer."""
    file = read_space(space)
    limits, outcome = success_range(at_least, at_most), measured(at_least, at_most)
    resumes = bool(storage and storage.exists() and storage.stat().st_size)
    if resumes:
        outcome = _stored_outcome(Study(storage=storage), at_least, at_most)
    is_measured = bool(outcome) or (at_least, at_most) != (None, None)
    program = Program(command, file.space, trials, exit_code, timeout, is_measured)
    study = Study(
        **file._asdict(),
        storage=storage,
        seed=seed,
        acquisition=acquisition,
        maximize=False if minimize else None,
        fractional=None if resumes or outcome else True,
        outcome=outcome,
    )
    say(f"Tuning {command[0]}", *aligned(_plan(study, budget, jobs, storage)))
    objective, pool = _Objective(program, study, budget, trials, limits), ThreadPoolExecutor(jobs)
    ending: str | int | None = None
    try:
        with _ended_by_signals(program), _reworded_crash_warnings():
            study.optimize(objective, budget, pool, trials=trials, max_errors=max_crashes)
    except _UnusableProgram as error:
        raise ValueError(str(error)) from None
    except Crash as error:
        ending = printable(f"Error: Gave up after {max_crashes} crashes in a row. Last: {error}")
    except KeyboardInterrupt:
        say("Stopped. Run the same command to go on." if storage else "Stopped.")
        ending = 128 + signal.SIGINT
    finally:
        program.kill()
        pool.shutdown(cancel_futures=True)
    _conclude(study)
    if ending:
        sys.exit(ending)


def _stored_outcome(study: Study, at_least: float | None, at_most: float | None) -> Measured | None:
    """A file keeps its kind of outcome. Limits that are given again must be its own."""
    outcome = study_summary.header_of(study).outcome
    outcome.require_own_rate("`torchkb run` measures")
    limits = outcome.limits
    if (stored := measured(*limits)) and (at_least, at_most) not in (NO_LIMITS, limits):
        raise ValueError(
            f"In that file, {limits_in_words(*limits)}. For other limits, use another file."
        )
    if not stored and measured(at_least, at_most):
        message = "That file holds only successes, so it gets those and not the values."
        warnings.warn(message, stacklevel=1)
    return stored


def _plan(study: Study, budget: int, jobs: int, storage: Path | None) -> list[tuple[str, str]]:
    kept = f"{storage}, which has {counted(study.total_trials, 'trial')}"
    return [
        *study_summary.study_lines(study),
        ("Budget", f"{counted(budget, 'trial')}, {counted(jobs, 'call')} at a time"),
        ("Storage", kept if storage else "none; pass --storage to be able to resume"),
    ]


def _conclude(study: Study) -> None:
    if not study.total_trials:
        return
    with warnings.catch_warnings(action="ignore"):  # The findings follow.
        best = study.best()
    say("", f"Best setting, after {study_summary.results(study)}:")
    say(*aligned([(name, f"= {brief(value, 200)}") for name, value in best.params.items()]))
    say(f"Its success rate, with a 95% interval, is {interval(best.mean, best.lower, best.upper)}.")
    say(study_summary.own_trials(best))
    say(
        study_summary.gain_over_start(study, best)
        or "For the gain over today's setting, give each input a start."
    )
    for finding in study.check():
        warnings.warn(str(finding), stacklevel=1)


@contextmanager
def _reworded_crash_warnings() -> Iterator[None]:
    """Show `optimize`'s warnings about exceptions as crashes, once for each cause."""
    show, causes = warnings.showwarning, set[str]()

    def reworded(message: Warning | str, *rest: Any) -> None:
        _, found, cause = str(message).partition(f"{Crash.__module__}.{Crash.__name__}: ")
        if not found:
            show(message, *rest)
        elif cause not in causes:
            causes.add(cause)
            show(f"A call crashed: {cause}", *rest)

    with warnings.catch_warnings():
        warnings.showwarning = reworded  # type: ignore[assignment]
        yield


@contextmanager
def _ended_by_signals(program: Program) -> Iterator[None]:
    """On SIGTERM or SIGHUP, kill the calls under way. They stay pending for a resumed run."""

    def end(number: int, frame: Any) -> None:
        program.kill()
        sys.exit(128 + number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

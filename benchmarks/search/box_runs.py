"""One method's run on one box problem, kept for as long as the code that made it is unchanged."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.harness import result_path, resumed, timed
from benchmarks.peers.answers import RULES
from benchmarks.problems.boxes import Coin, draw_problem, draw_start, shortfall

_RULE_SOURCES = [f"benchmarks.peers.{name}" for name in ("answers", "clop", "logistic")]


class Method(NamedTuple):
    """A search, its options, and the rule that names its answer: "own", or one of `RULES`."""

    search: Callable
    options: dict
    rule: str = "own"

    @property
    def is_batched(self):
        """Whether its search takes the coins of many runs, and gives an answer for each."""
        return self.search.__module__ == "benchmarks.search.box_batch"

    @property
    def is_ours(self):
        return self.is_batched or self.search.__module__ == "benchmarks.search.box_study"

    @property
    def label(self):
        options = (f"{name}={value}" for name, value in self.options.items())
        name = f"{self.search.__module__.rpartition('.')[2]}.{self.search.__name__}"
        return ",".join([name, *options])

    @property
    def sources(self):
        """A peer is not run again when the library changes."""
        library = "torchkb" if self.is_ours else "benchmarks.peers.logistic"
        return [__name__, "benchmarks.problems.boxes", self.search.__module__, library]


class Run(NamedTuple):
    method: Method
    family: str
    seed: int
    from_start: bool = False

    @property
    def key(self):
        mode = "start" if self.from_start else "box"
        return f"boxes/{mode}/{self.method.label}/{self.family}-{self.seed}"

    def is_done(self):
        return result_path(self.key, self.method.sources).exists()

    def search(self):
        """The settings played, their successes and regret, the own answer, and the seconds."""
        return resumed(self.key, self._search, self.method.sources)

    def answer(self):
        """The setting that the method's rule names. All rules share one search."""
        if self.method.rule == "own":
            return np.array(self.search()["answer"])
        key = f"{self.key}-{self.method.rule}"
        return np.array(resumed(key, self._answer, self.method.sources + _RULE_SOURCES))

    def scores(self):
        """(regret, shortfall, seconds)."""
        found, problem = self.search(), draw_problem(self.family, self.seed)
        return found["regret"], shortfall(problem, self.answer()), found["seconds"]

    def _search(self):
        if self.method.is_batched:
            return _searched_together([self])[0]
        problem = draw_problem(self.family, self.seed)
        coin, options = Coin(problem, self.seed), dict(self.method.options)
        if self.from_start:
            options["start"] = draw_start(problem, self.seed)
        answer, seconds = timed(lambda: self.method.search(coin, self.seed, **options))
        return _record(problem, coin, answer, seconds)

    def _answer(self):
        found, rule = self.search(), RULES[self.method.rule]
        settings, successes = np.array(found["settings"]), np.array(found["successes"])
        return rule(settings, successes, found["trials"]).tolist()


def search_together(runs):
    """Search and keep the seeds of one batched method and one family. They share its seconds."""
    for run, found in zip(runs, _searched_together(runs), strict=True):
        resumed(run.key, found.copy, run.method.sources)


def _searched_together(runs):
    method, problems = runs[0].method, [draw_problem(run.family, run.seed) for run in runs]
    coins = [Coin(problem, run.seed) for problem, run in zip(problems, runs, strict=True)]
    answers, seconds = timed(lambda: method.search(coins, **method.options))
    each = zip(problems, coins, answers, strict=True)
    return [_record(*parts, seconds / len(runs)) for parts in each]


def _record(problem, coin, answer, seconds):
    return {
        "settings": coin.settings,
        "successes": coin.successes,
        "trials": coin.trials,
        "regret": shortfall(problem, coin.settings),
        "answer": list(answer),
        "seconds": seconds,
    }

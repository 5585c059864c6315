"""A suite of tasks of very different difficulty: the task as a context, ignored, or a study each.

python -m benchmarks.features.contexts [SEEDS]

Each seed draws 8 tasks, whose best log odds run from −3 to 4. They share a bowl over 3 parameters,
and each moves its peak a little. The tasks come in turn, and each call makes 4 trials.
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy.special import expit

from benchmarks.harness import hardware, resumed, table
from torchkb import Choice, Real, Study

TASKS, CALLS, TRIALS = 8, 96, 4
SPACE = dict.fromkeys("abc", Real(0, 1))
CONTEXTS = [{"task": task} for task in range(TASKS)]


class Suite:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.levels = random.permutation(np.linspace(-3, 4, TASKS))
        self.peaks = (random.uniform(0.15, 0.85, 3) + random.normal(0, 0.08, (TASKS, 3))).clip(0, 1)
        self.sharpness = random.uniform(4, 16, 3)
        self.best = self.rates(random.random((50_000, 1, 3))).mean(-1).max()

    def rates(self, x):
        """In each task."""
        x = np.array([*x.values()]) if isinstance(x, dict) else x
        return expit(self.levels - np.square(x - self.peaks) @ self.sharpness)

    def play(self, params, task):
        return self.random.binomial(TRIALS, self.rates(params)[task])


def run(method, seed):
    """The answer's suite regret and coverage; and per task, regret on the way and at the end."""
    suite, aware = Suite(seed), method == "context"
    if method == "a study each":
        studies = [Study(SPACE, seed=seed + 1000 * task) for task in range(TASKS)]
    else:
        context = {"task": Choice(range(TASKS))} if aware else None
        studies = [Study(SPACE, seed=seed, context=context)] * TASKS
    contexts, played = CONTEXTS if aware else [None] * TASKS, []
    for task in np.arange(CALLS) % TASKS:
        (asked,) = studies[task].ask(trials=TRIALS, context=contexts[task])
        studies[task].tell(asked, suite.play(asked.params, task))
        played.append(suite.rates(asked.params)[task])
    each = [s.best(context=c).params for s, c in zip(studies, contexts, strict=True)]
    ideal, best = expit(suite.levels).mean(), studies[0].best()
    final = np.mean([suite.rates(params)[task] for task, params in enumerate(each)])
    rate = suite.rates(best.params).mean()
    whole = suite.best - rate, best.lower <= rate <= best.upper, best.upper - best.lower
    whole = [np.nan] * 3 if method == "a study each" else whole
    return [*map(float, whole), ideal - np.mean(played), ideal - final]


def main(seeds=12, first=0):
    warnings.simplefilter("ignore")  # A study that ignores the task rightly finds its runs noisy.
    rows, seeds = [], range(int(first), int(first) + int(seeds))
    for method in ("context", "ignored", "a study each"):
        runs = np.array([resumed(f"contexts/{method}-{s}", partial(run, method, s)) for s in seeds])
        pairs = zip(runs.mean(0), runs.std(0, ddof=1) / len(runs) ** 0.5, strict=True)
        rows.append([method, *("" if np.isnan(m) else f"{m:.3f} ± {e:.3f}" for m, e in pairs)])
    header = "Suite regret", "Covered", "Width", "Regret a trial", "Regret of each task's answer"
    table(["The task", *header], rows)
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

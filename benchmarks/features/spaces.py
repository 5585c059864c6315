"""Periodic and conditional parameters, against the same problems stated without them.

python -m benchmarks.features.spaces seam|branches [SEEDS] [FIRST]

Each seed draws a problem, and each call makes 4 trials. The figures are how far the answer, and the
average trial, fall short of the best rate. Defaults were chosen on seeds from 1000 on.
"""

import sys
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from benchmarks.harness import hardware, resumed, table
from torchkb import Choice, Real, Study

TRIALS = 4


class Angles:
    """A von Mises peak over two angles, within 20° of `where` or anywhere. Its axes are coupled."""

    checkpoints = 80, 160

    def __init__(self, seed, where):
        self.random = random = np.random.default_rng(seed)
        offset, self.best = random.uniform(-20, 20, 2), random.uniform(0.7, 0.95)
        self.peak = 9 * offset if where is None else where + offset
        self.concentrations, self.coupling = random.uniform(1, 4, 2), random.uniform(0, 0.6)

    def rate(self, params):
        a, b = np.radians([params["a"], params["b"]] - self.peak)
        falls = self.concentrations @ (1 - np.cos([a, b])) + self.coupling * (1 - np.cos(a - b))
        return 0.03 + (self.best - 0.03) * np.exp(-falls)


class Branches:
    """3 to 5 methods with 1 to 3 parameters each, and one or two parameters that they share.

    Each has a bowl in the log odds and its own best level. The shared optimum moves a little
    from one method to the next.
    """

    checkpoints = 80, 160, 320

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        methods = [f"m{i}" for i in range(random.integers(3, 6))]
        shared = {f"s{i}": random.uniform(0.1, 0.9) for i in range(random.integers(1, 3))}
        self.space = {"method": Choice(methods), **dict.fromkeys(shared, Real(0, 1))}
        self.best, self.bowls = random.uniform(0.7, 0.95), {}
        drops = random.permutation([0, *random.uniform(0.5, 2.5, len(methods) - 1)])
        for method, drop in zip(methods, drops, strict=True):
            own = {f"{method}_{i}": random.uniform(0.1, 0.9) for i in range(random.integers(1, 4))}
            self.space |= dict.fromkeys(own, Real(0, 1, when={"method": method}))
            peak = {n: np.clip(x + random.normal(0, 0.1), 0, 1) for n, x in shared.items()} | own
            self.bowls[method] = logit(self.best) - drop, peak, random.uniform(3, 16, len(peak))

    def rate(self, params):
        level, peak, sharpness = self.bowls[params["method"]]
        return expit(level - sharpness @ np.square([params[n] - x for n, x in peak.items()]))


def played(problem, study, ask, trials):
    """The answer's shortfall at each checkpoint, and the trials'. `ask` gives params and a tell."""
    answers, rates = [], []
    for count in range(trials, problem.checkpoints[-1] + 1, trials):
        params, tell = ask()
        rates.append(problem.rate(params))
        tell(problem.random.binomial(trials, rates[-1]))
        if count in problem.checkpoints:
            answers.append(problem.rate(study.best().params))
    return [problem.best - rate for rate in (*answers, np.mean(rates))]


def with_study(problem, space, seed):
    study = Study(space, seed=seed)

    def ask():
        (asked,) = study.ask(trials=TRIALS)
        return asked.params, partial(study.tell, asked)

    return played(problem, study, ask, TRIALS)


def with_tpe(trials, seed):
    """TPE with a model for each branch, on the mean of so many trials.

    Its `best_params` is only the first lucky call, so our model picks the answer from its results.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
    search, problem = optuna.create_study(direction="maximize", sampler=sampler), Branches(seed)
    reader = Study(problem.space, seed=seed)

    def ask():
        trial = search.ask()
        _, peak, _ = problem.bowls[trial.suggest_categorical("method", [*problem.bowls])]
        for name in peak:
            trial.suggest_float(name, 0, 1)

        def tell(successes):
            search.tell(trial, successes / trials)
            reader.tell(trial.params, successes, trials)

        return trial.params, tell

    return played(problem, reader, ask, trials)


def at_the_seam(where, periodic, seed):
    space = dict.fromkeys("ab", Real(0, 360, periodic=periodic))
    return with_study(Angles(seed, where), space, seed)


def in_branches(conditional, seed):
    space = (problem := Branches(seed)).space
    flat = {n: replace(p, when=None) if p.when else p for n, p in space.items()}
    return with_study(problem, space if conditional else flat, seed)


METHODS = {
    "seam": {
        "periodic, peak at the seam": partial(at_the_seam, 0, True),
        "periodic, peak in the middle": partial(at_the_seam, 180, True),
        "periodic, peak anywhere": partial(at_the_seam, None, True),
        "plain, peak at the seam": partial(at_the_seam, 0, False),
        "plain, peak in the middle": partial(at_the_seam, 180, False),
        "plain, peak anywhere": partial(at_the_seam, None, False),
    },
    "branches": {
        "when=": partial(in_branches, True),
        "flat": partial(in_branches, False),
        "TPE, 2 trials a call": partial(with_tpe, 2),
        "TPE, 4 trials a call": partial(with_tpe, 4),
    },
}


def main(kind, seeds=24, first=0):
    warnings.simplefilter("ignore")
    rows, seeds = [], range(int(first), int(first) + int(seeds))
    for name, run in METHODS[kind].items():
        runs = np.array([resumed(f"spaces/{kind}-{name}-{s}", partial(run, s)) for s in seeds])
        pairs = zip(runs.mean(0), runs.std(0, ddof=1) / len(runs) ** 0.5, strict=True)
        rows.append([name, *(f"{mean:.3f} ± {error:.3f}" for mean, error in pairs)])
    checkpoints = (Angles if kind == "seam" else Branches).checkpoints
    table(["Shortfall", *(f"Answer after {count}" for count in checkpoints), "A trial"], rows)
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

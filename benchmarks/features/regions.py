"""Regret under linear constraints, against Ax with our model and index.

python -m benchmarks.features.regions [SEEDS]

Each seed draws a peak: anywhere in the square, so that half lie beyond a + b ≤ 1, or in a mixture
of four. Ax gets the mixture as three parameters whose sum is at most 1.
A run of Ax takes about a minute.
"""

import logging
import sys
import warnings
from functools import partial

import numpy as np
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from scipy.special import expit

from benchmarks.harness import hardware, resumed, table, timed
from torchkb import Linear, Real, Study
from torchkb.integrations import ax

RUNS, TRIALS = 16, 20
PROBLEMS = {"a + b ≤ 1": "ab", "mixture of 4": "abcd"}


def ours(names, play, seed):
    rule = Linear(dict.fromkeys(names, 1), lower=1 if len(names) > 2 else None, upper=1)
    study = Study(dict.fromkeys(names, Real(0, 1)), constraints=[rule], seed=seed)
    study.optimize(lambda p: play([*p.values()]), RUNS * TRIALS, trials=TRIALS, progress=False)
    return [*study.best().params.values()]


def with_ax(names, play, seed):
    def point(params):
        x = [params[name] for name in names[:3]]
        return [*x, 1 - sum(x)][: len(names)]

    torch.manual_seed(seed)
    client, parameters = Client(), [RangeParameterConfig(n, (0, 1), "float") for n in names[:3]]
    client.configure_experiment(parameters, [" + ".join(names[:3]) + " <= 1"])
    client.configure_optimization(objective="rate")
    ax.configure(client, trials=TRIALS, seed=seed)
    for _ in range(RUNS):
        for index, params in client.get_next_trials(1).items():
            client.complete_trial(index, {"rate": ax.counts(play(point(params)), TRIALS)})
    return point(ax.best(client).params)


def run(method, names, seed):
    """Regret for each trial on the way, regret of the answer, and seconds."""
    random, d, played = np.random.default_rng(seed), len(names), []
    peak = random.dirichlet(np.ones(d)) if d > 2 else random.random(d)
    sharpness = random.uniform(6, 20, d)

    def rate(x):
        return expit(1.5 - np.square(x - peak) @ sharpness)

    def play(x):
        played.append(rate(np.array(x)))
        return random.binomial(TRIALS, played[-1])

    best = rate(random.dirichlet(np.ones(max(d, 3)), 400_000)[:, :d]).max()
    answer, seconds = timed(lambda: method(names, play, seed))
    return best - np.mean(played), best - rate(np.array(answer)), seconds


def main(seeds=6, first=0):
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    rows, seeds = [], range(int(first), int(first) + int(seeds))
    for problem, names in PROBLEMS.items():
        for method in (ours, with_ax):
            key = f"regions/{names}-{method.__name__}"
            runs = np.array([resumed(f"{key}-{s}", partial(run, method, names, s)) for s in seeds])
            errors = runs.std(0, ddof=1) / len(runs) ** 0.5
            regrets = [f"{runs[:, i].mean():.3f} ± {errors[i]:.3f}" for i in (0, 1)]
            rows.append([problem, method.__name__, *regrets, runs[:, 2].mean()])
    table(["Region", "Method", "Regret a trial", "Regret of the answer", "Seconds"], rows)
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs lost to failures: the classifier as a constraint, beside imputing a bad yield.

python -m benchmarks.features.constraint
"""

import warnings
from functools import partial

import numpy as np
import torch
from botorch.acquisition import qLogNoisyExpectedImprovement
from scipy import stats

from benchmarks.harness import resumed, table
from examples.constraint import chance, constrained, regression, run, search, true_yield
from torchkb import select

SEEDS, RUNS = 8, 40


def peak(at, sharpness):
    return lambda X: (-sharpness * (X - X.new_tensor(at)).square().sum(-1)).exp()


# name: (dimensions, the chance to work, the yield)
PROBLEMS = {
    "The example": (2, chance, true_yield),
    "A cliff": (2, lambda X: (X.sum(-1) < 1.2).double(), true_yield),
    "An island": (
        2,
        lambda X: torch.sigmoid(30 * (0.42 - (X - 0.45).norm(dim=-1))),
        peak([0.7, 0.6], 3),
    ),
    "Four inputs": (
        4,
        lambda X: torch.sigmoid(15 * (1.1 - X[:, :2].sum(-1))),
        peak([0.6, 0.55, 0.3, 0.7], 2),
    ),
}


def imputed(X, Y, choices):
    """A failed run counts as the worst yield seen."""
    model = regression(X, Y.nan_to_num(Y[~Y.isnan()].min()))
    return select(qLogNoisyExpectedImprovement(model, X), choices=choices)[0]


METHODS = {
    "Reliability 0.9": partial(constrained, reliability=0.9),
    "Reliability 0.8": constrained,
    "Imputed": imputed,
}


def outcome(problem, method, seed):
    d, works, gives = PROBLEMS[problem]
    X, Y = search(METHODS[method], lambda X: run(X, works, gives), d, RUNS, seed)
    return int(Y[8:].isnan().sum()), gives(X[~Y[:, 0].isnan()]).max().item()


def cell(problem, method):
    key = f"constraint/{problem}-{method}"
    runs = [resumed(f"{key}-{s}", partial(outcome, problem, method, s)) for s in range(SEEDS)]
    failures, best = np.array(runs).T
    return f"{failures.mean():.1f} ± {stats.sem(failures):.1f} ({best.mean():.2f})"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"Failures in {RUNS - 8} chosen runs, and the best yield reached in brackets")
    table(["Problem", *METHODS], [[p, *(cell(p, method) for method in METHODS)] for p in PROBLEMS])

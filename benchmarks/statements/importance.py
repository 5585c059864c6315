"""`importance` against true first-order Sobol indices.

python -m benchmarks.statements.importance [FOLDER]

The functions' indices are known in closed form. FOLDER has buchwald_hartwig.csv, a full grid.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.features.discovery import screen
from benchmarks.harness import hardware, resumed, table
from torchkb import Real, Study

POINTS, TRIALS = 200, 20
WEIGHTS = np.array([0.0, 1, 4.5, 99])


def ishigami(X):
    """Ishigami and Homma (1990), with a = 7 and b = 0.1, scaled into (0, 1)."""
    x, y, z = np.pi * (2 * X.T - 1)
    return (np.sin(x) * (1 + 0.1 * z**4) + 7 * np.sin(y) ** 2 + 11) / 29


def ishigami_indices():
    variance = 49 / 8 + 0.1 * np.pi**4 / 5 + 0.01 * np.pi**8 / 18 + 0.5
    return np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0]) / variance


def g(X):
    """Sobol's g function, scaled into (0, 1)."""
    return ((abs(4 * X - 2) + WEIGHTS) / (2 + WEIGHTS)).prod(-1)


def g_indices():
    parts = 1 / (3 * (1 + WEIGHTS) ** 2)
    return parts / ((1 + parts).prod() - 1)


def shares(study, names):
    found = study.importance()
    return [[found[name], found[name].lower, found[name].upper] for name in names]


def of_function(rate, d):
    random, names = np.random.default_rng(0), [f"x{i}" for i in range(d)]
    study, X = Study(dict.fromkeys(names, Real(0, 1))), random.random((POINTS, d))
    study.tell(pd.DataFrame(X, columns=names), random.binomial(TRIALS, rate(X)), TRIALS)
    return shares(study, names)


def of_screen(recipes, hits, count):
    rows = np.random.default_rng(0).permutation(len(recipes))[:count]
    study = Study(candidates=recipes)
    study.tell({"index": rows}, hits[rows])
    return shares(study, recipes.columns)


def main(folder=None):
    cases = {
        "Ishigami": (ishigami_indices(), lambda: of_function(ishigami, 3)),
        "Sobol's g": (g_indices(), lambda: of_function(g, 4)),
    }
    if folder:
        recipes, hits = screen(folder, "buchwald_hartwig")
        means = (pd.Series(hits).groupby(recipes[name]).transform("mean") for name in recipes)
        truth = np.array([mean.var(ddof=0) / hits.var() for mean in means])
        for count in (288, len(recipes)):
            cases[f"buchwald_hartwig, {count}"] = truth, lambda n=count: of_screen(recipes, hits, n)
    rows = []
    for name, (truth, work) in cases.items():
        mean, lower, upper = np.array(resumed(f"importance/{name}", work)).T
        listed = (", ".join(f"{value:.3f}" for value in values) for values in (truth, mean))
        covered = f"{((lower - 0.005 <= truth) & (truth <= upper + 0.005)).sum()} of {len(truth)}"
        rows.append([name, *listed, abs(mean - truth).max(), covered])
    table(["Case", "True", "Estimated", "Largest error", "Covered to 0.005"], rows)
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

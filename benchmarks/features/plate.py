"""Hits in one plate from `torchkb next`, on a real screen with 90% of its yields blanked.

python -m benchmarks.features.plate FOLDER [SEEDS]

FOLDER has arylation_as_saved.csv (Shields et al. 2021). The peer is a random forest on the same
tried rows, whose plate is its highest predictions: of a hit, or of the yield itself.
"""

import contextlib
import io
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from benchmarks.harness import hardware, resumed, table
from torchkb import cli

WELLS, HIT = 96, 50


def by_command(sheet):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sheet.to_csv("screen.csv", index=False)
        flags = f"--outcome yield --at-least {HIT} --ignore entry -n {WELLS} -o plate.csv"
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main(["next", "screen.csv", *flags.split()])
        return sheet.entry.isin(pd.read_csv("plate.csv").entry)


def by_forest(sheet, target):
    X, tried = pd.get_dummies(sheet.drop(columns=["entry", "yield"])), sheet["yield"].notna()
    forest = RandomForestRegressor(200, random_state=0).fit(X[tried], target[tried])
    scores = pd.Series(forest.predict(X[~tried]), X.index[~tried])
    return sheet.index.isin(scores.nlargest(WELLS).index)


def measure(screen, seed):
    """The hits of a random plate, on average, and of each method's."""
    blank = np.random.default_rng(seed).permutation(len(screen)) >= len(screen) // 10
    sheet, hits = screen.assign(**{"yield": screen["yield"].mask(blank)}), screen["yield"] >= HIT
    plates = by_command(sheet), by_forest(sheet, hits), by_forest(sheet, sheet["yield"])
    assert all(plate.sum() == blank[plate].sum() == WELLS for plate in plates)
    return [WELLS * hits[blank].mean(), *(int(hits[plate].sum()) for plate in plates)]


def main(folder, seeds=10):
    screen = pd.read_csv(Path(folder) / "arylation_as_saved.csv")
    runs = [resumed(f"plate/{seed}", partial(measure, screen, seed)) for seed in range(int(seeds))]
    hits = np.array(runs).T
    names = "Random", "torchkb next", "Forest on hits", "Forest on yields"
    rows = [
        [name, own.mean(), own.std(ddof=1) / len(own) ** 0.5, ratios.mean(), ratios.min()]
        for name, own, ratios in zip(names, hits, hits / hits[0], strict=True)
    ]
    table(["Plate", "Hits", "Standard error", "Times random", "At its worst"], rows)
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

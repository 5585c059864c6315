"""Distinct hits on real reaction screens: in three plates of 96, and with yields in five of 24.

python -m benchmarks.features.discovery FOLDER [SEEDS] [large | small]

FOLDER has buchwald_hartwig.csv (Ahneman et al. 2018; a hit is a yield of 50%) and
arylation_as_saved.csv (Shields et al. 2021).
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import hardware, resumed, table
from torchkb import Measured, Study

PLATES, WELLS = 3, 96


def screen(folder, name):
    """The recipes, and which are hits. "arylation 80" takes a yield of 80% for one."""
    if name == "buchwald_hartwig":
        recipes = pd.read_csv(Path(folder) / "buchwald_hartwig.csv")
        return recipes.drop(columns="success"), recipes.success.to_numpy() == 1
    recipes = pd.read_csv(Path(folder) / "arylation_as_saved.csv")
    hits = recipes["yield"].to_numpy() >= float(name.split()[1])
    return recipes.drop(columns=["entry", "yield"]), hits


def asked(recipes, hits, seed, **options):
    study = Study(candidates=recipes, seed=seed, **options)
    for _ in range(PLATES):
        plate = study.ask(WELLS)
        study.tell(plate, [hits[s.index] for s in plate])
    return int(hits[list({record.index for record in study.history})].sum())


def by_hand(recipes, hits, seed, **options):
    """A study's first plate, and then the untried recipes with the highest predictions."""
    study = Study(candidates=recipes, seed=seed, **options)
    plate = study.ask(WELLS, repeat=False)
    for _ in range(PLATES - 1):
        study.tell(plate, [hits[s.index] for s in plate])
        plate = study.top(WELLS, untried=True)
    return int(hits[[s.index for s in [*study.history, *plate]]].sum())


METHODS = {
    "discover": partial(asked, acquisition="discover"),
    "top predictions": by_hand,
    "top predictions, after discover's first plate": partial(by_hand, acquisition="discover"),
}


def small_plates(recipes, yields, seed, has_values):
    """The hits, of a yield of 80%, in each of five plates of 24. The first is drawn at random."""
    outcome = Measured(at_least=80) if has_values else None
    study = Study(candidates=recipes, seed=seed, acquisition="discover", outcome=outcome)
    plate, hits = np.random.default_rng(seed).choice(len(recipes), 24, replace=False).tolist(), []
    for _ in range(5):
        plate = study.ask(24) if hits else plate
        found = yields[[well.index for well in plate] if hits else plate]
        study.tell(plate, **{"values": found} if has_values else {"successes": found >= 80})
        hits.append(int((found >= 80).sum()))
    return hits


def small(folder, seeds):
    recipes = pd.read_csv(Path(folder) / "arylation_as_saved.csv")
    yields, rows = recipes.pop("yield").to_numpy(), []
    for name, has_values in ("yes or no", False), ("yields", True):
        work = partial(small_plates, recipes.drop(columns="entry"), yields, has_values=has_values)
        hits = np.array([resumed(f"discovery/{name}-{s}", partial(work, s)) for s in range(seeds)])
        found = hits.sum(1)
        mean = f"{found.mean():.1f} ± {found.std(ddof=1) / seeds**0.5:.1f}"
        rows.append([name, mean, found.min(), found[hits[:, 0] == 0].tolist()])
    table(["Told", "Found", "Least", "Found where the first plate had none"], rows)


def large(folder, seeds):
    rows = []
    for name in ("buchwald_hartwig", "arylation 80"):
        recipes, hits = screen(folder, name)
        for place, (method, run) in enumerate(METHODS.items()):
            work = partial(run, recipes, hits)
            keys = {seed: f"discovery/{name}-{place}-{seed}" for seed in range(seeds)}
            found = [resumed(key, partial(work, seed)) for seed, key in keys.items()]
            error = np.std(found, ddof=1) / len(found) ** 0.5
            rows.append(
                [name, hits.sum(), method, f"{np.mean(found):.1f} ± {error:.1f}", min(found)]
            )
    table(["Screen", "Hits", "Method", "Found", "Least"], rows)


def main(folder, seeds=10, *parts):
    for part in parts or ("large", "small"):
        {"large": large, "small": small}[part](folder, int(seeds))
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""How the defaults were chosen on finite sets: regret under other settings of the engine.

    python -m benchmarks.search.tuning [--data DIR] [--problems rare rough]
        [NAME=VALUE,NAME=VALUE ...]

Each argument is one variant, such as level.scale=0.5,growth=1.5. It uses seed 1, and
two families of problems that no other benchmark has; the other benchmarks report on other seeds.
"""

import argparse
from dataclasses import is_dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean

import torch

from benchmarks.harness import resumed, table, timed
from benchmarks.search.arena_entrants import make_problem
from torchkb import bandits
from torchkb.engine import Settings

RUNS = {"bump": 32, "ridge": 12, "needle": 16, "rare": 16, "high": 12, "mid": 12, "rough": 12}
RUNS |= {"long-tailed": 24}


def bumps(arms, runs, relevant, width, decisions, batch):
    """One peak of 0.5 to 0.95 on a plain of 0.02 to 0.2, which only some inputs move."""
    draws = torch.rand(runs, 1, 3 + relevant, generator=torch.Generator().manual_seed(1)).double()
    floor, top, size = 0.02 * 10 ** draws[..., 0], 0.5 + 0.45 * draws[..., 1], draws[..., 2]
    squares = (arms[:, :relevant] - (0.1 + 0.8 * draws[..., 3:])).square().sum(-1)
    height = (-squares / (2 * (width * (1 + size)) ** 2)).exp()
    return bandits.Problem(arms, floor + (top - floor) * height, decisions * batch, batch)


def problem(name, runs, data):
    if name == "bump":
        axis = torch.linspace(0, 1, 15, dtype=torch.float64)
        return bumps(torch.cartesian_prod(axis, axis), runs, 2, 0.08, 200, 1)
    if name == "ridge":
        arms = torch.quasirandom.SobolEngine(6, scramble=True, seed=1).draw(512).double()
        return bumps(arms, runs, 3, 0.15, 150, 3)
    return make_problem(name, runs, 1, data)


def changed(settings, path, value):
    """Nested settings with the field at `path` set to `value`."""
    name, *rest = path
    change = {name: changed(getattr(settings, name), rest, value) if rest else value}
    return replace(settings, **change) if is_dataclass(settings) else settings._replace(**change)


def regrets(variant, instances):
    settings = Settings()
    for name, value in (pair.split("=") for pair in variant.split(",") if pair):
        settings = changed(settings, name.split("."), float(value))
    policy = bandits.ClassifierKLUCB(scale=settings.level.scale, _engine=settings)
    result, _ = timed(lambda: bandits.simulate(policy, instances, seed=1, progress=False))
    return result.regret[:, -1].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("variants", nargs="*", default=[""])
    parser.add_argument("--data", type=Path, help="the folder of soccer_assists.csv")
    parser.add_argument("--problems", nargs="+")
    options = parser.parse_args()
    counts, rows = RUNS | ({"assists": 8} if options.data else {}), []
    counts = {name: counts[name] for name in options.problems or counts}
    for variant in options.variants:
        means = []
        for name, runs in counts.items():
            work = partial(regrets, variant, problem(name, runs, options.data))
            means.append(mean(found := resumed(f"tuning/{variant or 'defaults'}/{name}", work)))
            print(f"{variant} {name}: {means[-1]:.0f}, at worst {max(found):.0f}", flush=True)
        rows.append([variant or "the defaults", *means, geometric_mean(means)])
    table(["Variant", *counts, "Geometric mean"], rows)


if __name__ == "__main__":
    main()

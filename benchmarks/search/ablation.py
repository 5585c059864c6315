"""What each heuristic of the default gains: the same runs with it, and with it switched off.

    python -m benchmarks.search.ablation [NAME ...] [--suites boxes tables] [--seeds 100:104]

Scores are losses, so a heuristic gains where the change is positive. The suites of programs need
the `programs` extra.
"""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.harness import hardware, resumed, seed_range, table
from benchmarks.problems.boxes import DEVELOPMENT, Coin, draw_problem, shortfall
from benchmarks.real import PROGRAMS, runs
from benchmarks.search import box_study, programs, tuning
from torchkb import bandits
from torchkb.acquisition.level import Level
from torchkb.engine import Settings
from torchkb.engine.policy.opening import SpreadOut
from torchkb.engine.policy.probe import Probe
from torchkb.engine.policy.start import RepeatStart
from torchkb.engine.policy.trust_region import TrustRegion
from torchkb.engine.policy.untried import UntriedBonus
from torchkb.models.data.layout import Number
from torchkb.models.prior.effects.loading import CutLoading
from torchkb.models.prior.effects.main_effects import MainEffects
from torchkb.models.prior.effects.matern import Matern
from torchkb.models.prior.effects.pairs import Pairs


def without_dome(specification):
    """Its mean alone. The taper, the opening and the window go by its sign, and so remain."""
    inputs = (
        replace(one, dome=1e-6 * one.dome) if isinstance(one, Number) else one
        for one in specification.inputs
    )
    return replace(specification, inputs=tuple(inputs))


def without_taper(specification):
    return specification.with_effects(replace(specification.effect(Matern), taper=0.0))


def usual_prior(specification):
    return specification.with_effects(MainEffects(), Pairs(), Matern())


def without_loading(specification):
    return specification.without(CutLoading)


def without_part(kind):
    return {"revise_parts": lambda parts: tuple(p for p in parts if type(p) is not kind)}


# For each heuristic: the settings that switch it off, and the suites in which it acts.
HEURISTICS = {
    "dome": ({"revise": without_dome}, ["boxes"]),
    "taper": ({"revise": without_taper}, ["boxes"]),
    "uncertain-scale": ({"revise": partial(replace, scale_spread=0.0)}, ["boxes"]),
    "window": ({"revise": partial(replace, window_odds=1e-300)}, ["narrow", "boxes"]),
    "trust-region": (without_part(TrustRegion), ["narrow", "boxes"]),
    "probes": (without_part(Probe), ["boxes"]),
    "late-level": ({"level": Level(onset=1e300)}, ["tables"]),
    "untried-bonus": (without_part(UntriedBonus), ["tables", "outlying"]),
    "prior-in-a-finite-set": ({"revise": usual_prior}, ["tables"]),
    "spreading-out": (without_part(SpreadOut), ["programs"]),
    "repeats-of-the-start": (without_part(RepeatStart), ["narrow"]),
    "lowered-threshold": ({"enough_successes": 0}, ["values"]),
    "loading": ({"revise": without_loading}, ["values"]),
    "challenger-discount": ({"discount": 0.0}, ["challenger"]),
}
# For each suite of programs: the method, and the programs.
ON_PROGRAMS = {
    "programs": ("klucb+several", ["hopper", "mlp", "beats", "evolution"]),
    "narrow": ("klucb+several", ["lander", "othello"]),
    "values": ("klucb+values+several", ["hopper", "mlp"]),
}
TABLES = {"long-tailed": 24, "exception": 24, "rough": 12, "needle": 16, "rare": 16}


def box(family, seed, acquisition):
    """Regret, shortfall, and whether the answer's 90% interval missed its rate."""
    problem = draw_problem(family, seed)
    coin = Coin(problem, seed)
    best = box_study.played(coin, seed, acquisition=acquisition).best(0.9)
    answer = np.array([*best.params.values()])
    missed = not best.lower <= problem.rate(answer) <= best.upper
    return [[shortfall(problem, coin.settings), shortfall(problem, answer), float(missed)]]


def program(name, method, seed, settings):
    """The default's runs are those of `benchmarks.search.programs`."""
    found = (
        runs.run(PROGRAMS[name], method, seed) if settings else programs.result(name, method, seed)
    )
    return [[1 - found["way"], 1 - found["answer"], float(not programs.is_covered(found))]]


def outlying(runs=32):
    """Smooth tables of 25 rows, in each of which the row that should be worst is the best."""
    arms = torch.rand(runs, 25, 2, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    rates = 0.037 * (-4 * (arms - 0.4).square().sum(-1)).exp()
    return bandits.Problem(arms, rates.scatter(-1, rates.argmin(-1, True), 0.077), 150 * 500, 500)


def arena(name, settings):
    problem = outlying() if name == "outlying" else tuning.problem(name, TABLES[name], None)
    policy = bandits.ClassifierKLUCB(_engine=Settings(**settings))
    result = bandits.simulate(policy, problem, seed=1, progress=False)
    return result.regret[:, -1:].tolist()


def runs_of(suite, seeds, settings):
    """By (problem, seed), the function that gives a list of runs' scores."""
    if suite == "tables":
        return {(name, 1): partial(arena, name, settings) for name in TABLES}
    if suite == "outlying":
        return {(suite, 1): partial(arena, suite, settings)}
    if suite in ON_PROGRAMS:
        method, names = ON_PROGRAMS[suite]
        return {(n, s): partial(program, n, method, s, settings) for s, n in product(seeds, names)}
    strategy = "klucb" if suite == "boxes" else suite
    return {(f, s): partial(box, f, s, strategy) for s, f in product(seeds, DEVELOPMENT)}


def scores(name, settings, suite, seeds):
    """By problem, `runs x scores`."""
    found = {}
    with patch("torchkb.engine.engine.Settings", partial(Settings, **settings)):
        for (problem, seed), run in runs_of(suite, seeds, settings).items():
            rows = resumed(f"ablation/{suite}/{name}/{problem}-{seed}", run)
            found.setdefault(problem, []).extend(rows)
    return {problem: np.array(rows) for problem, rows in found.items()}


def changes(on, off):
    """The relative change in regret and shortfall, averaged over problems, and its error."""
    pairs = [(on[name][:, :2], off[name][:, :2]) for name in on]
    relative = [2 * (after - before) / (before + after).mean(0) for before, after in pairs]
    mean = np.mean([part.mean(0) for part in relative], 0)
    error = np.sqrt(sum(part.var(0, ddof=1) / len(part) for part in relative)) / len(relative)
    cells = [f"{100 * m:+.0f}% ± {100 * e:.0f}" for m, e in zip(mean, error, strict=True)]
    before, after = (np.concatenate([*found.values()]) for found in (on, off))
    if before.shape[1] > 2:
        cells.append(f"{before[:, 2].sum():.0f} to {after[:, 2].sum():.0f}")
    return [*cells, "", ""][:3]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[*HEURISTICS])
    parser.add_argument("--suites", nargs="+")
    parser.add_argument("--seeds", type=seed_range, default="100:104", metavar="FIRST:END")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    print(hardware())
    rows = []
    for name in options.names:
        settings, suites = HEURISTICS[name]
        for suite in suites:
            if suite not in (options.suites or suites):
                continue
            off = scores(name, settings, suite, options.seeds)
            on = scores("default", {}, suite, options.seeds)
            rows.append([name, suite, sum(map(len, on.values())), *changes(on, off)])
            means = {
                p: (on[p].mean(0).round(3).tolist(), off[p].mean(0).round(3).tolist()) for p in on
            }
            print(*rows[-1], means, flush=True)
    table(["Without", "Suite", "Runs", "Regret", "Shortfall", "Intervals that miss"], rows)


if __name__ == "__main__":
    main()

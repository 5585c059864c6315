"""Study beside other optimisers, on third-party programs. It needs the `programs` extra.

    python -m benchmarks.search.programs [--methods klucb cma+values] [--programs lander]
        [--seeds 100:116]

A peer's reach is the best of three for each program, on other seeds. Runs go seed by seed and are
kept, so an interrupted benchmark resumes. `--report` runs no more, and prints what is kept.
"""

import argparse
import warnings
from functools import partial
from itertools import product

import numpy as np
import torch

from benchmarks.harness import hardware, result_path, resumed, seed_range, table
from benchmarks.real import PROGRAMS
from benchmarks.real.runs import FRESH, PEERS, fresh_rate, run

METHODS = ["klucb", "klucb+several", "spsa"]
METHODS += ["klucb+values+several", "spsa+values", "cma+values", "tpe+values"]
REACHES, TUNING_SEEDS, TUNING_FRESH = (0.04, 0.1, 0.25), range(2), 100
_THEIRS = ["benchmarks.real"]  # A peer is not run again when the library changes.


def is_peer(method):
    return method.split("+")[0] in PEERS


def best_reach(name, method):
    def rate(reach, seed):
        work = partial(run, PROGRAMS[name], method, seed, reach, TUNING_FRESH)
        found = resumed(f"programs/{name}/{method}-{reach}-{seed}", work, _THEIRS)
        return found["answer"], found["way"]

    if not is_peer(method) or method.startswith("tpe"):
        return None
    return max(REACHES, key=lambda r: np.mean([rate(r, s) for s in TUNING_SEEDS], 0).tolist())


def result(name, method, seed, only_kept=False):
    """That of `run`, or None if `only_kept` and it is not."""
    key = f"programs/{name}/{method}-{seed}"
    sources = _THEIRS if is_peer(method) else [*_THEIRS, "torchkb"]
    if only_kept and not result_path(key, sources).exists():
        return None
    return resumed(
        key, lambda: run(PROGRAMS[name], method, seed, best_reach(name, method)), sources
    )


def start_rate(name):
    program = PROGRAMS[name]
    work = partial(fresh_rate, program, program.start)
    return resumed(f"programs/{name}/start", work, _THEIRS) if program.start else None


def is_covered(found):
    """Whether the interval meets the fresh rate, give or take two of its standard errors."""
    rate, (lower, upper) = found["answer"], found["interval"]
    slack = 2 * np.sqrt(max(rate * (1 - rate), 1 / FRESH) / FRESH)
    return lower - slack <= rate <= upper + slack


def cell(runs):
    """The answer's mean rate, its standard error, and in brackets the rate on the way."""
    if len(runs) < 2:
        return ""
    answers, way = [found["answer"] for found in runs], np.mean([found["way"] for found in runs])
    error = np.std(answers, ddof=1) / len(runs) ** 0.5
    return f"{np.mean(answers):.2f} ± {error:.2f} ({way:.2f})"


def report(runs, names, methods):
    starts = {name: start_rate(name) for name in names}
    rows = [
        [n, starts[n] if starts[n] is not None else "", *(cell(runs[n, m]) for m in methods)]
        for n in names
    ]
    table(["Program", "Start", *methods], rows)
    rows = []
    for method in (method for method in methods if not is_peer(method)):
        pairs = [(found, starts[name] or 0) for name in names for found in runs[name, method]]
        covered = sum(is_covered(found) for found, _ in pairs)
        below = sum(found["answer"] < start - 0.03 for found, start in pairs)
        rows.append([method, len(pairs), covered, sum(found["drift"] for found, _ in pairs), below])
    table(["Method", "Runs", "Covered", "Drift alarms", "Over 0.03 below the start"], rows)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--programs", nargs="+", choices=[*PROGRAMS], default=[*PROGRAMS])
    parser.add_argument("--seeds", type=seed_range, default="100:116", metavar="FIRST:END")
    parser.add_argument("--report", action="store_true")
    options = parser.parse_args(arguments)
    runs = {pair: [] for pair in product(options.programs, options.methods)}
    for seed, (name, method) in product(options.seeds, runs):
        if found := result(name, method, seed, options.report):
            runs[name, method].append(found)
            print(seed, name, method, found, flush=True)
    print(f"\nSeeds {options.seeds.start} to {options.seeds.stop - 1}; {hardware()}.\n")
    report(runs, options.programs, options.methods)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    main()

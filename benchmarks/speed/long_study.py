"""What a `Study` round costs, in 6-d: python -m benchmarks.speed.long_study [optuna] [long]"""

import resource
import sys
import tempfile
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import hardware, table, timed
from benchmarks.problems.surfaces import rate
from torchkb import Real, Study

SPACE = {f"x{i}": Real(0, 1) for i in range(6)}
LUCK = np.random.default_rng(0)


def outcome(params):
    return bool(LUCK.random() < rate(torch.tensor([*params.values()])))


def play(study, rounds):
    """Seconds for a round, refits included."""

    def work():
        for _ in range(rounds):
            (suggestion,) = study.ask()
            study.tell(suggestion, outcome(suggestion.params))

    return timed(work)[1] / rounds


def beside_optuna():
    """Ours is averaged over rounds 420 to 580, which hold a refit. Optuna refits every round."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    study = Study(SPACE, seed=0)
    play(study, 420)
    ours = play(study, 160)
    peer = optuna.create_study(direction="maximize", sampler=optuna.samplers.GPSampler(seed=0))
    ranges = dict.fromkeys(SPACE, optuna.distributions.FloatDistribution(0, 1))
    for r in study.history[:495]:
        peer.add_trial(
            optuna.create_trial(params=r.params, distributions=ranges, value=r.successes)
        )

    def theirs(rounds):
        for _ in range(rounds):
            peer.tell(trial := peer.ask(ranges), outcome(trial.params))

    theirs(1)
    seconds = timed(lambda: theirs(10))[1] / 10
    table(
        ["torchkb (ms)", "Optuna GP (ms)", "Ratio"], [[1e3 * ours, 1e3 * seconds, seconds / ours]]
    )


def long_run():
    with tempfile.TemporaryDirectory() as folder:
        study, rows, total = Study(SPACE, seed=0, storage=Path(folder) / "s.db"), [], 0
        ends = [0, 400, 600, 1000, 2000, 3000, 4000, 5000]
        for start, stop in pairwise(ends):
            seconds = play(study, stop - start)
            total += seconds * (stop - start)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
            rows.append([f"{start} to {stop}", 1e3 * seconds, peak])
        reopen = timed(lambda: Study(storage=Path(folder) / "s.db").ask())[1]
    table(["Rounds", "A round (ms)", "Peak memory (MB)"], rows)
    print(f"The run took {total:.0f} s; reopening and asking took {reopen:.2f} s.")


if __name__ == "__main__":
    print(hardware())
    for part in sys.argv[1:] or ["long", "optuna"]:
        {"optuna": beside_optuna, "long": long_run}[part]()

"""Threshold estimates against a Bayesian adaptive method that knows the curve's form.

python -m benchmarks.statements.thresholds [SEEDS [FIRST_SEED]]

The peer is the psi method (Kontsevich and Tyler 1999), marginalised over the slope (Prins 2013). It
has the true form, floor and lapse rate, and as its prior the one that the curves are drawn from.
"""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit, logit
from scipy.stats import binom

from benchmarks.harness import hardware, resumed, table
from torchkb import Real, Study, YesNo

TARGET = 0.75
THRESHOLDS, SLOPES = np.linspace(0.2, 0.8, 121), np.geomspace(8, 32, 9)


class Task(NamedTuple):
    form: str
    floor: float
    ceiling: float
    runs: int
    trials: int

    def rate(self, x, threshold, slope):
        height = self.ceiling - self.floor
        share, z = (TARGET - self.floor) / height, slope * (x - threshold)
        if self.form == "Weibull":  # x is the logarithm of the intensity
            return self.floor - height * np.expm1(np.log1p(-share) * np.exp(z / 1.5))
        if self.form == "step":  # from a tenth of the height to nine tenths
            return self.floor + height * (0.1 + 0.8 * (z > 0))
        if self.form == "plateau":  # a straight rise that levels off a little above the target
            return np.clip(TARGET + z / 8, self.floor + 0.02, TARGET + 0.1)
        return self.floor + height * expit(z + logit(share))


TASKS = {
    "Weibull from 50%, 60 x 1": Task("Weibull", 0.5, 0.98, 60, 1),
    "logistic from 50%, 40 x 4": Task("logistic", 0.5, 0.98, 40, 4),
    "logistic, 40 x 4": Task("logistic", 0.0, 1.0, 40, 4),
    "step, 30 x 20": Task("step", 0.0, 1.0, 30, 20),
    "plateau, 30 x 20": Task("plateau", 0.0, 1.0, 30, 20),
    "plateau from 50%, 40 x 4": Task("plateau", 0.5, 0.98, 40, 4),
}


def _ours(play, seed, task, x, outcome):
    study = Study({"x": x}, acquisition="threshold", target=TARGET, seed=seed, outcome=outcome)
    budget = task.runs * task.trials
    study.optimize(lambda p: play(p["x"]), budget, trials=task.trials, progress=False)
    try:
        return study.threshold()
    except ValueError:  # It counts as a miss, with the middle of the range as its estimate.
        return 0.5, np.nan, np.nan, False


def given_nothing(play, seed, task):
    return _ours(play, seed, task, Real(0, 1), None)


def given_floor_and_direction(play, seed, task):
    outcome = YesNo(floor=task.floor, ceiling=task.ceiling)
    return _ours(play, seed, task, Real(0, 1, monotone="increasing"), outcome)


def psi(play, seed, task):
    levels = np.linspace(0, 1, 51)
    rates = task.rate(levels[:, None, None], THRESHOLDS[:, None], SLOPES)
    chances = binom.pmf(np.arange(task.trials + 1)[:, None, None, None], task.trials, rates)
    belief = np.full(rates.shape[1:], 1 / rates[0].size)
    for _ in range(task.runs):
        joint = (chances * belief).sum(-1)
        level = (entr(joint).sum(-1) - entr(joint.sum(-1))).sum(0).argmin()
        belief = belief * chances[play(levels[level]), level]
        belief /= belief.sum()
    weights = belief.sum(-1)
    ends = np.interp([0.025, 0.975], weights.cumsum() - weights / 2, THRESHOLDS)
    return weights @ THRESHOLDS, *ends, True


def run(method, task, seed):
    """The estimate and the interval's ends, less the truth, and whether it is bounded."""
    random = np.random.default_rng(seed)
    truth, slope = random.uniform(0.2, 0.8), 8 * 4 ** random.random()

    def play(x):
        return random.binomial(task.trials, task.rate(x, truth, slope))

    *found, bounded = method(play, seed, task)
    return [*(float(value - truth) for value in found), bool(bounded)]


def main(seeds=32, first=2000):
    rows = []
    for name, task in TASKS.items():
        for method in (psi, given_floor_and_direction, given_nothing):
            error, lower, upper, bounded = np.array([
                resumed(f"thresholds/{name}-{method.__name__}-{s}", partial(run, method, task, s))
                for s in range(int(first), int(first) + int(seeds))
            ]).T  # fmt: skip
            size, noise = abs(error).mean(), abs(error).std() / len(error) ** 0.5
            peer = size if method is psi else peer  # noqa: F821
            covered, width = ((lower <= 0) & (upper >= 0)).mean(), np.nanmedian(upper - lower)
            label, sizes = method.__name__.replace("_", " "), f"{size:.3f} ± {noise:.3f}"
            rows.append([name, label, sizes, size / peer, covered, width, bounded.mean()])
    table(("Curve", "Method", "Mean error", "Ratio", "Covered", "Width", "Bounded"), rows)
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

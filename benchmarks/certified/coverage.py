"""How often a bound ever fails under adaptive sampling: python -m benchmarks.certified.coverage"""

import argparse

import numpy as np
import torch

from benchmarks.harness import resumed, table
from benchmarks.problems.smooth import kernel, line, loss, smooth
from torchkb.confidence import ConfidenceSet
from torchkb.numerics.kl import kl_upper

PART, DELTA = 250, 0.05
CASES = [
    ("rare", "identity", False),
    ("middling", "identity", False),
    ("high", "identity", False),
    ("rare", "identity", True),
    ("high", "logit", False),
]


def misses(name, link, per_arm, runs, seed, arms=16, checks=20, horizon=10**5):
    """How many runs ever lose f from the set, from an interval, and from a shrunken interval.

    B is the true norm. Between checks, ten decisions each go to the arm with the highest KL-UCB
    index, capped by the latest upper bound. The shrunken threshold keeps a quarter of its height
    above the best fit, which about halves the intervals.
    """
    X, generator = line(arms), torch.Generator().manual_seed(seed)
    rates, norm = smooth(name, X, runs, seed, link)
    S, N, upper = torch.zeros_like(rates), torch.zeros_like(rates), torch.ones_like(rates)
    keywords = {"kernel": kernel, "norm_bound": norm, "delta": DELTA, "link": link}
    keywords |= {"arms": X if per_arm else None, "fallback": True}
    lost = torch.zeros(3, runs, dtype=torch.bool)
    for batch in np.diff(np.geomspace(1, horizon / 10, checks).round(), prepend=0).clip(1):
        for _ in range(10):
            index = kl_upper(S / N.clamp(min=1), 2 / N.clamp(min=1e-9)).minimum(upper)
            arm = index.argmax(-1, keepdim=True)
            trials = rates.new_full(arm.shape, batch)
            S.scatter_add_(-1, arm, torch.binomial(trials, rates.gather(-1, arm), generator))
            N.scatter_add_(-1, arm, trials)
        counts = S.unsqueeze(-1), N.unsqueeze(-1)
        bounds, shrunken = (ConfidenceSet(X, *counts, **keywords) for _ in range(2))
        lower, upper = bounds.bounds(X)
        lost[0] |= loss(rates, *counts) > bounds.threshold
        lost[1] |= ((rates < lower) | (rates > upper)).any(-1) | bounds.refuted

        best = loss(bounds.estimate(X), *counts)
        shrunken.threshold = best + (bounds.threshold - best) / 4
        low, high = shrunken.bounds(X)
        lost[2] |= ((rates < low) | (rates > high)).any(-1)
    return lost.sum(-1).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=4, help=f"of {PART} runs each")
    count, rows = parser.parse_args().parts, []
    for case in CASES:
        key = "certified_coverage/" + "-".join(map(str, case))
        parts = [
            resumed(f"{key}-{seed}", lambda: misses(*case, PART, seed))  # noqa: B023
            for seed in range(count)
        ]
        rows.append([*case[:2], "yes" if case[2] else "no", *np.sum(parts, 0).tolist()])
    runs = count * PART
    print(f"Runs out of {runs} with a failure at any check; delta allows {DELTA * runs:g}")
    table(["Rates", "Link", "Per-arm", "f left the set", "An interval missed", "Shrunken"], rows)


if __name__ == "__main__":
    main()

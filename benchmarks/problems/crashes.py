"""Surfaces with a part that gives no result. Points are `n x d` arrays in the unit cube."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SHAPES = "far slab", "corner", "centre", "touching", "over the peak", "hole", "most of the box"


class Problem(NamedTuple):
    rate: Callable
    crashes: Callable
    best: float  # the highest rate that does not crash


def problem(shape, d, seed):
    """A bump from 0.05 to 0.9 at a random place, and a crashing region of that shape, or None."""
    random = np.random.default_rng([seed, d])
    sides = random.choice([-1, 1], d)
    peak, width = 0.5 + sides * random.uniform(0.12, 0.3, d), 0.16 * d**0.5
    normal = random.normal(size=d)
    normal *= np.sign(normal @ sides) / np.linalg.norm(normal)  # away from the centre
    gap = np.linalg.norm(peak - 0.5)

    def rate_at(distance):
        return 0.05 + 0.85 * np.exp(-((distance / width) ** 2) / 2)

    def distance(X, point):
        return np.linalg.norm(X - point, axis=-1)

    # Each region, and how far it keeps the search from the peak.
    crashes, kept_off = {
        None: (lambda X: np.zeros(len(X), bool), 0),
        "far slab": (lambda X: sides[0] * (X[:, 0] - 0.5) < -0.25, 0),
        "corner": (lambda X: (sides[:2] * (X[:, :2] - 0.5) > [0.32, 0]).all(-1), 0),
        "centre": (lambda X: distance(X, 0.5) < 0.7 * gap, 0),
        "touching": (lambda X: (X - peak) @ normal > 0, 0),
        "over the peak": (lambda X: (X - peak) @ normal > -0.1, 0.1),
        "hole": (lambda X: distance(X, peak) < 0.3 * width, 0.3 * width),
        "most of the box": (lambda X: sides[0] * (X[:, 0] - 0.5) < 0.1, 0),
    }[shape]
    return Problem(lambda X: rate_at(distance(X, peak)), crashes, float(rate_at(kept_off)))

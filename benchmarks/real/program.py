"""The shape of a program."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Program(NamedTuple):
    """`value(params, seed)` is one trial, which succeeds if it gives `threshold` or more.

    A search has `budget` trials in all. To run several at each setting is to run `trials`. A
    peer is given `worst` in place of any lower value, as its users would do against outliers.
    """

    value: Callable[[dict, int], float]
    threshold: float
    budget: int
    trials: int
    space: dict
    start: dict | None = None
    worst: float = -math.inf


def with_defaults(**parameters):
    """The space and the start, from each parameter's (range, default)."""
    space = {name: parameter for name, (parameter, _) in parameters.items()}
    return space, {name: default for name, (_, default) in parameters.items()}

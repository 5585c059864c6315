"""Random families of yes/no problems on the unit cube, and the score of a run.

A family draws one problem from a generator. Its name ends in its number of inputs. The library's
defaults may be chosen on the `DEVELOPMENT` families, and never on the `HELD_OUT` ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from botorch.test_functions import Hartmann
from scipy.linalg import expm
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

ELO = np.log(10) / 400  # One Elo point, in log odds.


class Problem(NamedTuple):
    rate: Callable  # From `... x dim` settings to their `...` success rates.
    best: float
    dim: int
    trials: int  # In one decision.
    decisions: int = 200
    peak: np.ndarray | None = None  # The best setting, for a family that has runs from a start.


def _inside(rng, dim):
    return rng.uniform(0.15, 0.85, dim)


def _rotation(rng, dim, strength):
    square = strength * rng.normal(size=(dim, dim))
    return expm((square - square.T) / np.sqrt(2 * dim))


def _squares(offsets, weights=1.0):
    return (weights * offsets**2).sum(-1)


def bowl4(rng):
    """One round hill."""
    peak = _inside(rng, 4)
    return Problem(lambda x: 0.05 + 0.85 * np.exp(-_squares(x - peak, 4)), 0.9, dim=4, trials=1)


def robot8(rng):
    """Eight stages, which must all work."""
    peak, fussiness = _inside(rng, 8), rng.lognormal(np.log(1.95), 0.9, 8)

    def rate(x):
        return 0.92 / (1 + fussiness * (x - peak) ** 2).prod(-1)

    return Problem(rate, 0.92, dim=8, trials=1, decisions=250)


def engine12(rng):
    """A game engine: small, coupled effects on a rate near a half."""
    peak, curvatures = _inside(rng, 12), rng.lognormal(np.log(0.35), 0.9, 12)
    axes = _rotation(rng, 12, 0.7)

    def rate(x):
        return expit(0.25 - _squares((x - peak) @ axes, curvatures))

    return Problem(rate, expit(0.25), dim=12, trials=50, peak=peak)


def sparse20(rng):
    """Three inputs matter."""
    peak, active = _inside(rng, 3), rng.permutation(20)[:3]

    def rate(x):
        return 0.05 + 0.75 * np.exp(-_squares(x[..., active] - peak, 7))

    return Problem(rate, 0.8, dim=20, trials=5)


def edge6(rng):
    """Three inputs are best inside, and three at an end."""
    peak, ends = _inside(rng, 3), rng.integers(2, size=3)

    def rate(x):
        return expit(2 - _squares(x[..., :3] - peak, 8) - 1.5 * abs(x[..., 3:] - ends).sum(-1))

    return Problem(rate, expit(2), dim=6, trials=1)


def peaks3(rng):
    """Four hills of different heights."""
    peaks, heights = rng.uniform(0.05, 0.95, (4, 3)), np.array([0.8, 0.55, 0.45, 0.35])

    def rate(x):
        hills = heights * np.exp(-_squares(x[..., None, :] - peaks, 12.5))
        return 0.05 + hills.max(-1)

    return Problem(rate, 0.85, dim=3, trials=5)


def ridge5(rng):
    """Rare successes, on a ridge that follows no axis."""
    peak, axes, curvatures = _inside(rng, 5), _rotation(rng, 5, 3), np.array([14, 7, 3, 1, 0.5])

    def rate(x):
        return 0.002 + 0.038 * np.exp(-_squares((x - peak) @ axes, curvatures))

    return Problem(rate, 0.04, dim=5, trials=100)


def reliable4(rng):
    """Rare failures."""
    peak, curvatures = _inside(rng, 4), rng.lognormal(np.log(0.5), 0.7, 4)

    def rate(x):
        return 0.998 * np.exp(-_squares(x - peak, curvatures))

    return Problem(rate, 0.998, dim=4, trials=10)


def cliff3(rng):
    """The rate climbs with a blend of two inputs, and then falls off an edge."""
    blend, edge, (peak,) = rng.uniform(0.5, 1, 2), rng.uniform(0.5, 0.8), _inside(rng, 1)

    def profile(load):
        climb = np.interp(load, [0, edge], [0.2, 0.95])
        return climb * expit(60 * (edge + 0.04 - load))

    def rate(x):
        load = x[..., :2] @ blend / blend.sum()
        return 0.02 + profile(load) * np.exp(-4 * (x[..., 2] - peak) ** 2)

    return Problem(rate, 0.02 + profile(np.linspace(0, 1, 2001)).max(), dim=3, trials=2)


def hart6(rng):
    """Hartmann's function, with its inputs reflected and shuffled."""
    reflected, order = rng.random(6) < 0.5, rng.permutation(6)
    table = Hartmann(6)
    peaks, curvatures, heights = 1e-4 * table.P.numpy(), table.A.numpy(), table.ALPHA.numpy()

    def rate(x):
        x = np.where(reflected, 1 - x, x)[..., order]
        hills = np.exp(-_squares(x[..., None, :] - peaks, curvatures))
        return 0.05 + 0.85 * (hills @ heights) / 3.32237

    return Problem(rate, 0.9, dim=6, trials=5)


def corner5(rng):
    """Every effect is monotone, so the best setting is a corner."""
    slopes = rng.normal(0, 1.2, 5)

    def rate(x):
        return expit(1.5 + x @ slopes - slopes.clip(min=0).sum())

    return Problem(rate, expit(1.5), dim=5, trials=1, decisions=150)


def faces5(rng):
    """Ranges that were drawn badly: three inputs are best just inside a face."""
    margins = rng.uniform(0.02, 0.12, 3)
    near_faces = np.where(rng.random(3) < 0.5, margins, 1 - margins)
    peak = rng.permutation([*near_faces, *rng.random(2)])
    curvatures = rng.lognormal(np.log(1.5), 0.6, 5)

    def rate(x):
        return 0.03 + 0.82 * np.exp(-_squares(x - peak, curvatures))

    return Problem(rate, 0.85, dim=5, trials=2)


def synergy6(rng):
    """A formulation, whose ingredients matter more in pairs than alone."""
    slopes, pairs = rng.normal(0, 0.25, 6), np.triu(rng.normal(0, 0.45, (6, 6)), 1)
    form = pairs - np.diag(rng.uniform(0.1, 0.9, 6))

    def rate(x):
        coded = 2 * x - 1
        return expit(-0.5 + coded @ slopes + ((coded @ form) * coded).sum(-1))

    starts = rng.random((2000, 6))
    starts = starts[rate(starts).argsort()[-12:]]
    climbs = [minimize(lambda x: -rate(x), x, bounds=[(0, 1)] * 6, tol=1e-12) for x in starts]
    return Problem(rate, -min(climb.fun for climb in climbs), dim=6, trials=8, decisions=160)


def valley4(rng):
    """A controller: two gains must follow a curve, along which the rate changes slowly."""
    peak, order = rng.uniform(0.1, 0.9, 4), rng.permutation(4)
    tilt, bend = rng.normal(0, 0.5), rng.choice([-1, 1]) * rng.uniform(1.5, 3)
    curvatures = np.array([2, 30, *rng.lognormal(np.log(2), 0.5, 2)])

    def rate(x):
        offsets = x[..., order] - peak
        offsets[..., 1] -= tilt * offsets[..., 0] + bend * offsets[..., 0] ** 2
        return 0.04 + 0.76 / (1 + _squares(offsets, curvatures)) ** 1.5

    return Problem(rate, 0.8, dim=4, trials=4)


def plateau5(rng):
    """A process window: flat inside, flat outside, and with steep walls."""
    middle, reach = rng.uniform(0.1, 0.9, 5), rng.uniform(0.3, 0.55, 5)

    def rate(x):
        return 0.1 + 0.8 * np.exp(-(((x - middle) / reach) ** 6).sum(-1))

    return Problem(rate, 0.9, dim=5, trials=1, decisions=180)


def skewed7(rng):
    """Like a learning rate, each input costs little on one side and ruins all on the other."""
    peak, sizes = rng.uniform(0.1, 0.9, 7), rng.lognormal(np.log(0.15), 0.7, 7)
    steepness = rng.choice([-1, 1], 7) * rng.uniform(4, 9, 7)

    def rate(x):
        excess = steepness * (x - peak)
        return 0.01 + 0.95 * expit(1.5 - (sizes * (np.expm1(excess) - excess)).sum(-1))

    return Problem(rate, 0.01 + 0.95 * expit(1.5), dim=7, trials=4, decisions=180)


def needle2(rng):
    """A resonance: a narrow peak, and a broad, low hill that does not lead to it."""
    peak, decoy, width = rng.uniform(0.05, 0.95, 2), rng.random(2), rng.uniform(0.06, 0.1)

    def rate(x):
        hill = 0.05 + 0.3 * np.exp(-_squares(x - decoy, 3))
        return hill + (0.85 - hill) / (1 + _squares((x - peak) / width))

    return Problem(rate, 0.85, dim=2, trials=3, decisions=120)


def weakest10(rng):
    """An assembly: only the part that is farthest out of tolerance counts."""
    peak, strictness = rng.uniform(0.1, 0.9, 10), rng.lognormal(np.log(4), 0.6, 10)

    def rate(x):
        return expit(2 - (strictness * abs(x - peak)).max(-1))

    return Problem(rate, expit(2), dim=10, trials=20)


_DEVELOPMENT = [bowl4, robot8, engine12, sparse20, edge6, peaks3, ridge5, reliable4, cliff3]
DEVELOPMENT = {draw.__name__: draw for draw in [*_DEVELOPMENT, hart6, corner5]}
_HELD_OUT = [faces5, synergy6, valley4, plateau5, skewed7, needle2, weakest10]
HELD_OUT = {draw.__name__: draw for draw in _HELD_OUT}
FAMILIES = DEVELOPMENT | HELD_OUT


def draw_problem(family, seed):
    return FAMILIES[family](np.random.default_rng([seed, sum(family.encode())]))


def draw_start(problem, seed, elo=11):
    """A setting `elo` points short of the best, on the way from there to a random one."""
    goal = expit(logit(problem.best) - elo * ELO)
    settings = np.random.default_rng([seed, 7]).random((100, problem.dim))
    step = settings[problem.rate(settings) < goal][0] - problem.peak
    return problem.peak + step * brentq(
        lambda t: problem.rate(problem.peak + t * step) - goal, 0, 1
    )


def shortfall(problem, settings):
    """How far the mean rate of `... x dim` settings is below the best.

    It is 0 at the best setting and 1 at a random one. Of the settings played, it is the regret.
    """
    anywhere = np.random.default_rng(0).random((4000, problem.dim))
    reached, chance = (problem.rate(np.asarray(x)).mean() for x in (settings, anywhere))
    return float((problem.best - reached) / (problem.best - chance))


class Coin:
    """What a method may see of a problem. With one seed, all methods have the same luck."""

    def __init__(self, problem, seed):
        self.dim, self.trials, self.decisions = problem.dim, problem.trials, problem.decisions
        self.settings, self.successes = [], []
        self._rate, self._luck = problem.rate, np.random.default_rng([seed, 99])

    def play(self, setting):
        """Spend one decision on `setting`, and return its successes."""
        setting = np.array(setting, dtype=float)
        if not ((setting >= 0) & (setting <= 1)).all():
            raise ValueError(f"{setting} is outside the unit cube.")
        if len(self.settings) == self.decisions:
            raise ValueError(f"All {self.decisions} decisions are spent.")
        self.settings.append(setting.tolist())
        self.successes.append(int((self._luck.random(self.trials) < self._rate(setting)).sum()))
        return self.successes[-1]

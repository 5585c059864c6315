"""Seeded bandit problems.

Instances are drawn in float64 on the CPU, so a seed means the same problem everywhere: move one
with `Problem.to`, and change its horizon, batch or noise with `dataclasses.replace`. Asking for
more runs keeps the first ones.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from botorch.test_functions import Branin, Hartmann
from scipy.stats import qmc
from torch import Tensor

from torchkb.bandits.kernels import gram
from torchkb.bandits.lower_bounds import hard_gap
from torchkb.bandits.problem import Problem
from torchkb.bandits.protocol import Policy
from torchkb.bandits.simulator import simulate
from torchkb.models.data.arguments import as_counts
from torchkb.models.data.rows import merge
from torchkb.models.prior.user_kernel import KernelLike
from torchkb.numerics.checks import whole
from torchkb.numerics.links import mean_function
from torchkb.tables import as_real

__all__ = [
    "assists",
    "box",
    "box_rate",
    "generalized_linear",
    "grid",
    "hard_pair",
    "independent",
    "lipschitz",
    "replay",
    "rkhs",
    "rough",
]

# f = floor + span · h^power; then the horizon and the trials of a decision.
_GRIDS = {
    "mid": (0.2, 0.5, 1, 2_000, 4),
    "rare": (0.002, 0.048, 3, 20_000, 40),
    "high": (0.8, 0.195, 1, 6_000, 12),
    "needle": (0.01, 0.7, 10, 1_000, 2),
}
# The dimension and the trials of a decision.
_BOXES = {"branin": (2, 1), "bowl4": (4, 1), "hartmann6": (6, 5)}


def independent(means: Any, runs: int, horizon: int, *, noise: float | None = None) -> Problem:
    """K arms with the given means in every run, and one-hot features."""
    whole("runs", runs, 1)
    means = as_real("means", means)
    if means.ndim != 1:
        raise ValueError(f"means must be a vector, got shape {tuple(means.shape)}")
    return Problem(torch.ones_like(means).diag(), means.expand(runs, -1), horizon, noise=noise)


def grid(name: str, runs: int, *, seed: int = 0) -> Problem:
    """A smooth surface on 12 x 12 points of the unit square.

    With h a draw of a GP with an RBF kernel of lengthscale 0.22, scaled to [0, 1], the rate is
    0.2 + 0.5 h ("mid"), 0.002 + 0.048 h³ ("rare"), 0.8 + 0.195 h ("high") or 0.01 + 0.7 h¹⁰
    ("needle").
    """
    floor, span, power, horizon, batch = _named(_GRIDS, name)
    axis = np.linspace(0, 1, 12)
    # The RBF kernel is a product over the axes, and so is its Cholesky factor.
    root = np.linalg.cholesky(np.exp(-0.5 * ((axis[:, None] - axis) / 0.22) ** 2))
    h = (root @ _random(runs, seed).normal(size=(runs, 12, 12)) @ root.T).reshape(runs, -1)
    h = (h - h.min(-1, keepdims=True)) / np.ptp(h, axis=-1, keepdims=True)
    arms = torch.cartesian_prod(torch.from_numpy(axis), torch.from_numpy(axis))
    return Problem(arms, floor + span * h**power, horizon, batch)


def rough(runs: int, *, seed: int = 0) -> Problem:
    """30 arms with independent U(0.1, 0.6) rates, and 2-d features that mean nothing."""
    uniform = torch.from_numpy(_random(runs, seed).random((runs, 30, 3)))
    return Problem(uniform[..., :2], 0.1 + 0.5 * uniform[..., 2], 20_000, 20)


def replay(
    X: Any, successes: Any, trials: Any, runs: int, horizon: int, *, batch: int = 1
) -> Problem:
    """A table of counts as a bandit: each distinct row of `X` (`n x d`) is an arm that succeeds
    at its empirical rate. Features are scaled to the unit cube; rows with no trial are left out.
    """
    whole("runs", runs, 1)
    arms, successes, trials = _pooled(*as_counts(X, successes, trials, ("X", "successes")), least=1)
    low, high = arms.aminmax(dim=0)
    arms = (arms - low) / torch.where(high > low, high - low, 1)
    return Problem(arms, (successes / trials).to(arms).expand(runs, -1), horizon, batch)


def assists(path: Any, runs: int) -> Problem:
    """Where on a football pitch does a pass most often become an assist?

    `path` is a CSV file with the columns x, y (0 to 100), successes and trials, such as the
    Wyscout passes of Pappalardo et al. (2019) counted by starting point. The arms are the 4 x 4
    cells with 200 passes or more.
    """
    table = np.genfromtxt(path, delimiter=",", names=True, encoding="utf-8-sig")
    cells = np.minimum(np.stack([table["x"], table["y"]], -1), 99) // 4
    counts = _pooled(*as_counts(cells, table["successes"], table["trials"]), least=200)
    return replay(*counts, runs, 20_000, batch=50)


def box_rate(name: str, X: Tensor) -> Tensor:
    """The success rate, 0.05 to 0.9, at `... x d` points of the unit cube.

    `name` is "branin" (d = 2), "bowl4" (d = 4) or "hartmann6" (d = 6).
    """
    dimension, _ = _named(_BOXES, name)
    if X.shape[-1] != dimension:
        raise ValueError(f"{name} has {dimension} inputs, got {X.shape[-1]}")
    with X.device:
        if name == "branin":
            height = Branin().evaluate_true(15 * X - X.new_tensor([5, 0]))
            shape = torch.exp((0.397887 - height) / 10)
        elif name == "bowl4":
            shape = torch.exp(-3 * (X - X.new_tensor([0.3, 0.7, 0.6, 0.4])).square().sum(-1))
        else:
            shape = -Hartmann(6).evaluate_true(X) / 3.32237
    return 0.05 + 0.85 * shape.to(X)


def box(name: str, runs: int, *, arms: int = 1024, seed: int = 0) -> Problem:
    """200 decisions among scrambled Halton points of a `box_rate` function.

    Regret is measured from the best of those points, not from the function's maximum.
    """
    dimension, batch = _named(_BOXES, name)
    points = torch.from_numpy(qmc.Halton(dimension, seed=_random(runs, seed)).random(arms))
    return Problem(points, box_rate(name, points).expand(runs, -1), 200 * batch, batch)


def rkhs(
    arms: Any,
    kernel: KernelLike,
    norm: float,
    runs: int,
    horizon: int,
    *,
    noise: float | None = None,
    seed: int = 0,
) -> Problem:
    """Functions on `K x d` arms whose norm in `kernel`'s RKHS is exactly `norm`.

    Each is a positive combination of the kernel at three random arms. Its values lie in [0, 1],
    as Bernoulli rewards need, whenever the kernel's do and `norm` is at most 1.
    """
    arms = as_real("arms", arms)
    matrix = gram(kernel, arms)
    uniform = torch.from_numpy(_random(runs, seed).random((runs, 2, 3))).to(arms)
    centres = (uniform[:, 0] * len(arms)).long()
    weights = arms.new_zeros(runs, len(arms)).scatter_add(-1, centres, 1 - uniform[:, 1])
    f = weights @ matrix
    means = norm * f / (f * weights).sum(-1, keepdim=True).sqrt()
    return Problem(arms, means, horizon, noise=noise)


def lipschitz(arms: Any, constant: float, runs: int, horizon: int, *, seed: int = 0) -> Problem:
    """Rates on `K x d` arms that change by at most `constant` per unit of Euclidean distance:
    three cones of that slope, with tips of 0.5 to 0.9 at random arms, on a floor of 0.1.
    """
    arms = as_real("arms", arms)
    uniform = torch.from_numpy(_random(runs, seed).random((runs, 2, 3))).to(arms)
    distance = (arms[(uniform[:, 0] * len(arms)).long(), None] - arms).norm(dim=-1)
    cones = 0.5 + 0.4 * uniform[:, 1, :, None] - constant * distance
    return Problem(arms, cones.amax(-2).clamp_min(0.1), horizon)


def generalized_linear(
    arms: int,
    dimension: int,
    runs: int,
    horizon: int,
    *,
    link: str = "logit",
    norm: float = 1.0,
    noise: float | None = None,
    seed: int = 0,
) -> Problem:
    """Means link(θᵀa), for random unit vectors a and a random θ of length `norm`.

    `link` is "logit", "probit" or "identity". The last gives means of both signs, so it needs
    Gaussian rewards.
    """
    arms, dimension = whole("arms", arms, 1), whole("dimension", dimension, 1)
    normal = torch.from_numpy(_random(runs, seed).normal(size=(runs, arms + 1, dimension)))
    theta, features = (normal / normal.norm(dim=-1, keepdim=True)).split([1, arms], dim=1)
    means = mean_function(link)(norm * (features * theta).sum(-1))
    return Problem(features, means, horizon, noise=noise)


def hard_pair(
    policy: Policy,
    arms: int,
    runs: int,
    horizon: int,
    *,
    noise: float | None = None,
    seed: int = 0,
) -> tuple[Problem, Problem]:
    """Two problems, on one of which `policy` has regret of `lower_bounds.minimax` or more.

    In the first, arm 0 leads the rest by δ. The second raises by 2δ the other arm that `policy`
    plays least on the first, on average over `runs` simulated runs.
    """
    base, gap = hard_gap(arms, horizon, noise)
    first = independent([base + gap] + [base] * (arms - 1), runs, horizon, noise=noise)
    pulls = simulate(policy, first, seed=seed, progress=False).pulls.sum(0)
    raised = first.means.index_fill(-1, 1 + pulls[1:].argmin(), base + 2 * gap)
    return first, replace(first, means=raised)


def _random(runs: int, seed: int) -> np.random.Generator:
    whole("runs", runs, 1)
    return np.random.default_rng(seed)


def _named(table: dict[str, Any], name: str) -> Any:
    if name not in table:
        raise ValueError(f"name must be one of {', '.join(table)}, got {name!r}")
    return table[name]


def _pooled(
    X: Tensor, successes: Tensor, trials: Tensor, least: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct rows that have `least` trials or more, with their summed counts."""
    X, successes, trials = merge(X, successes, trials)
    kept = trials >= least
    if not kept.any():
        raise ValueError(f"the table has no arm with {least} or more trials")
    return X[kept], successes[kept], trials[kept]

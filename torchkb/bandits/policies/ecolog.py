"""ECOLog for logistic bandits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.bandits.kernels import rows
from torchkb.bandits.linear import apply, design, whiten
from torchkb.bandits.policies.scaled import Scaled
from torchkb.bandits.protocol import History
from torchkb.numerics.links import LINKS

_STEPS = 200


@dataclass(frozen=True, kw_only=True)
class ECOLog(Scaled):
    """The online logistic bandit of Faury, Abeille, Jun and Calauzènes (2022), with no warm-up.

    The rates are sigmoid(θᵀa), with ‖a‖ ≤ 1 and ‖θ‖ ≤ S = `norm_bound`. Each decision moves θ to
    the minimiser of ½ ‖θ′ − θ‖²_W + its log loss ℓ(θ′) over the ball, then adds its Fisher
    information at the new θ to W, which starts at λI, λ = `ridge`. The index is
    θᵀa + r √(aᵀW⁻¹a), the highest log odds in the confidence ellipsoid. This departs from the
    authors' code, which adds the same bonus to the rate sigmoid(θᵀa). As sigmoid′ ≤ ¼, that weighs
    the bonus at least 4 times as much: `scale=16` matches it where the rates are near ½.

    Implementations differ on r. This is the data-dependent radius of the authors' code
    (adaECOLog, as kept in nick-jhlee/logistic_bandit), not the wider one of their theorem:

        r² = 2λS² + (1 + S)² (√λ / 2 + 2 log(2 √(1 + t / 4λ) / δ) / √λ)
             + Σ [2 (1 + S) (ℓ(θ̄) − ℓ(θ)) − ½ ‖θ̄ − θ‖_W],

    where θ̄ is a further step, on one success and one failure for each trial.
    """

    norm_bound: float = 1.0
    ridge: float = 10.0
    delta: float = 0.05

    def indices(self, history: History) -> Iterator[Tensor]:
        history.require_bernoulli(self)
        arms, n, bound, ridge = history.arms, history.batch, self.norm_bound, self.ridge
        matrix = design(arms, torch.zeros_like(history.pulls), ridge)
        theta, excess = matrix.new_zeros(matrix.shape[:-1]), matrix.new_zeros(len(matrix), 1)
        while True:
            growth = 2 * math.sqrt(1 + (history.t + 1) / (4 * ridge)) / self.delta
            noise = (ridge / 2 + 2 * math.log(growth)) / math.sqrt(ridge)
            level = (2 * ridge * bound**2 + (1 + bound) ** 2 * noise + excess).clamp_min(0)
            width = whiten(matrix, arms).norm(dim=-2)
            yield apply(arms, theta) + (self.scale * level).sqrt() * width

            arm, successes = rows(arms, history.last_arm), history.last_reward
            theta = self._step(theta, matrix, arm, successes, n)
            bar = self._step(theta, matrix, arm, n, 2 * n)
            z = apply(arm, torch.stack([bar, theta]))
            loss = -successes * z - n * LINKS["logit"].log_rate(-z)
            shift = (apply(matrix, bar - theta) * (bar - theta)).sum(-1, keepdim=True).sqrt()
            excess = excess + 2 * (1 + bound) * (loss[0] - loss[1]) - shift / 2
            matrix = matrix + design(arm, n * LINKS["logit"].slope(z[1]))

    def _step(
        self, start: Tensor, matrix: Tensor, arm: Tensor, successes: Tensor | int, trials: int
    ) -> Tensor:
        """The proximal step, by minimising quadratics that lie above it: sigmoid′ ≤ ¼."""
        curvature, axes = torch.linalg.eigh(matrix + trials / 4 * arm.mT @ arm)
        theta, pull = start, apply(matrix, start)
        tolerance = torch.finfo(start.dtype).eps ** 0.5
        for _ in range(_STEPS):
            z = apply(arm, theta)
            target = pull + apply(arm.mT, successes + trials * (z / 4 - z.sigmoid()))
            solution = _in_ball(curvature, apply(axes.mT, target), self.norm_bound, tolerance)
            previous, theta = theta, apply(axes, solution)
            if (theta - previous).abs().max() < tolerance:
                break
        return theta


def _in_ball(curvature: Tensor, target: Tensor, radius: float, tolerance: float) -> Tensor:
    """Minimise Σ (½ curvature x² − target x) over ‖x‖ ≤ radius, as a trust-region step."""
    for _ in range(_STEPS):
        x = target / curvature
        length = x.norm(dim=-1, keepdim=True)
        if length.max() <= radius * (1 + tolerance):
            break
        # Newton's method on 1 / ‖x‖ raises the Lagrange multiplier monotonically.
        step = (length / radius - 1) * length**2 / (x**2 / curvature).sum(-1, keepdim=True)
        curvature = curvature + torch.where(length > radius, step, 0)
    return x

"""One primal-dual Newton step on P convex programs at once, and the dual bound that it proposes.

Each program is: maximise φᵀθ subject to ‖θ‖ ≤ radius, low ≤ z ≤ high and Σ loss(z) ≤ threshold,
where z = center + Aθ. Nothing here needs to converge for a bound to be valid: see `support`.
"""

from typing import Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from torchkb.confidence.coordinates import Coordinates
from torchkb.confidence.losses import Loss

_TO_BOUNDARY = 0.99


class ConicProgram(NamedTuple):
    """Each program's data: five `P x n` tensors, then two `P x 1`."""

    successes: Tensor
    failures: Tensor
    low: Tensor
    high: Tensor
    center: Tensor
    threshold: Tensor
    radius: Tensor


class Iterate(NamedTuple):
    """Primal variables and slacks, then the multipliers of the four kinds of constraint."""

    theta: Tensor
    z: Tensor
    loss_slack: Tensor
    ball_slack: Tensor
    below: Tensor
    above: Tensor
    eta: Tensor
    ridge: Tensor

    def scaled(self, factor: Tensor) -> "Iterate":
        """The same point, for an objective `factor` times as large."""
        return Iterate(*self[:4], *(factor * x for x in self[4:]))


class Step(NamedTuple):
    """The next iterate, a dual point (w, eta), and the factor by which the gap may now shrink."""

    iterate: Iterate
    w: Tensor
    eta: Tensor
    shrink: Tensor


T = TypeVar("T", ConicProgram, Iterate)


def take(group: T, index: Tensor) -> T:
    """The programs at `index`."""
    return type(group)(*(x[index] for x in group))


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Inner products along the last dimension, which is kept."""
    return (a * b).sum(-1, keepdim=True)


def slacks(loss: Loss, p: ConicProgram, x: Iterate) -> tuple[Tensor, Tensor]:
    """How far x is inside the likelihood constraint and the ball; negative if outside."""
    total = loss(x.z, p.successes, p.failures).sum(-1, keepdim=True)
    return p.threshold - total, (p.radius.square() - dot(x.theta, x.theta)) / 2


def complementarity(p: ConicProgram, x: Iterate) -> Tensor:
    """Σ multiplier × slack: the duality gap, once x is feasible and stationary."""
    box = dot(x.below, x.z - p.low) + dot(x.above, p.high - x.z)
    return box + x.eta * x.loss_slack + x.ridge * x.ball_slack


def support(loss: Loss, p: ConicProgram, w: Tensor, eta: Tensor) -> Tensor:
    """An upper bound on wᵀ(z − center) over the box and the likelihood constraint.

    It holds for every w and every eta ≥ 0, and includes an allowance for its own rounding.
    """
    z = loss.maximizer(w, eta * p.successes, eta * p.failures).clamp_(p.low, p.high)
    total = loss(z, p.successes, p.failures).sum(-1, keepdim=True)
    terms = w * (z - p.center)
    size = (terms.abs() + w.abs()).sum(-1, keepdim=True) + eta * (total + p.threshold.abs())
    return terms.sum(-1, keepdim=True) + eta * (p.threshold - total) + 2e-15 * size


def start(loss: Loss, coordinates: Coordinates, p: ConicProgram) -> Iterate:
    """θ = 0 beside each row's own estimate, with a gap of 1. The two need not agree."""
    z = loss.link.inverse((p.successes + 0.5) / (p.successes + p.failures + 1))
    z = torch.where((p.low < z) & (z < p.high), z, (p.low + p.high) / 2)
    total = loss(z, p.successes, p.failures).sum(-1, keepdim=True)
    spare, room = (p.threshold - total).clamp(min=1), p.radius.square() / 2
    each = 0.25 / z.shape[-1]
    theta = z.new_zeros(len(z), coordinates.size)
    below, above = each / (z - p.low), each / (p.high - z)
    return Iterate(theta, z, spare, room, below, above, 0.25 / spare, 0.25 / room)


def derivatives(loss: Loss, p: ConicProgram, x: Iterate) -> tuple[Tensor, Tensor]:
    """The loss's slope in z, and the Lagrangian's curvature."""
    slope, curvature = loss.derivatives(x.z, p.successes, p.failures)
    curvature.mul_(x.eta).addcdiv_(x.below, x.z - p.low).addcdiv_(x.above, p.high - x.z)
    return slope, curvature


def newton(
    loss: Loss,
    coordinates: Coordinates,
    p: ConicProgram,
    x: Iterate,
    phi: Tensor | float,
    gap: Tensor,
    hold: Literal["eta", "ridge"] | None = None,
) -> Step:
    """Step toward the point of the central path whose duality gap is `gap`.

    Holding a multiplier turns its constraint into the objective: `eta` minimises the loss, and
    `ridge` the norm.
    """
    # The two curved constraints get half of the barrier, which keeps steps off their surfaces.
    nu = gap / 4
    mu = nu / x.z.shape[-1]
    under, over = x.z - p.low, p.high - x.z
    slope, curvature = derivatives(loss, p, x)
    mismatch = coordinates.at_rows(x.theta).add_(p.center).sub_(x.z)
    w = (x.eta * slope).addcdiv_(mu, over).addcdiv_(-mu, under).addcmul_(curvature, mismatch)

    # The step in θ is linear in the steps of eta and ridge, which then solve a 2 x 2 system.
    residual = phi - x.ridge * x.theta - coordinates.combine(w)
    sides = torch.stack([residual, coordinates.combine(slope), x.theta], 1)
    parts = coordinates.solve(x.ridge, curvature, sides)
    first, second = (sides[:, 1:] @ parts.mT).unsqueeze(-1).unbind(1)
    spare, room = slacks(loss, p, x)
    r1 = first[:, 0] + dot(slope, mismatch) - spare + nu / x.eta
    r2 = second[:, 0] - room + nu / x.ridge
    m11, m12 = first[:, 1] + x.loss_slack / x.eta, first[:, 2]
    m22 = second[:, 2] + x.ball_slack / x.ridge
    if hold == "eta":
        d_eta, d_ridge = torch.zeros_like(r1), r2 / m22
    elif hold == "ridge":
        d_eta, d_ridge = r1 / m11, torch.zeros_like(r2)
    else:
        determinant = m11 * m22 - m12 * m12
        d_eta, d_ridge = (m22 * r1 - m12 * r2) / determinant, (m11 * r2 - m12 * r1) / determinant
    d_theta = torch.addcmul(parts[:, 0], -d_eta, parts[:, 1]).addcmul_(-d_ridge, parts[:, 2])
    d_z = coordinates.at_rows(d_theta)
    w.addcmul_(curvature, d_z).addcmul_(slope, d_eta)
    d_z += mismatch

    # The rest are relative steps: a positive variable reaches 0 at −1.
    down, up = d_z / under, d_z / -over
    below = mu / (under * x.below) - 1 - down
    above = mu / (over * x.above) - 1 - up
    eta, ridge = d_eta / x.eta, d_ridge / x.ridge
    loss_slack = nu / (x.eta * x.loss_slack) - 1 - eta
    ball_slack = nu / (x.ridge * x.ball_slack) - 1 - ridge
    speed = loss.speed(x.z, d_z, p.successes, p.failures)
    primal = _length(down, up, loss_slack, ball_slack, -speed)
    dual = _length(below, above, eta, ridge)
    moved = Iterate(
        torch.addcmul(x.theta, primal, d_theta),
        torch.addcmul(x.z, primal, d_z),
        x.loss_slack * (1 + primal * loss_slack),
        x.ball_slack * (1 + primal * ball_slack),
        torch.addcmul(x.below, dual, x.below * below),
        torch.addcmul(x.above, dual, x.above * above),
        x.eta * (1 + dual * eta),
        x.ridge * (1 + dual * ridge),
    )
    shrink = (1 - torch.minimum(primal, dual)).square().clamp(min=0.1)
    return Step(moved, w, (x.eta + d_eta).clamp(min=0), shrink)


def _length(*relative: Tensor) -> Tensor:
    """The longest step, up to 1, that keeps every variable positive."""
    fastest = torch.cat([x.amin(-1, keepdim=True) for x in relative], -1).amin(-1, keepdim=True)
    return 1 / (fastest / -_TO_BOUNDARY).clamp(min=1)

"""Gradient ascent within bounds, from several starts at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchkb.acquisition.base import Scorer
from torchkb.numerics.modes import ordinary

_STRIDES = 0, *(2.0**-k for k in range(7, -1, -1))  # as shares of a climb's reach
# The reach starts at its longest. It then grows from the stride taken, or shrinks if none was.
_MAX_REACH, _GROWTH, _SHRINKAGE = 0.64, 16, 1 / 32
_PROBE_LENGTH = 1e-4  # so short that a step meets only the constraints active at a point
_DIFFERENCE_STEP = 1e-4  # as a share of each range, to either side
_MAX_DIFFERENCE_POINTS = 192  # so many cost less than a backward pass, which is mostly overhead


@torch.inference_mode(False)
@torch.enable_grad()
def by_autograd(score: Scorer, X: Tensor) -> Tensor:
    """The gradient of the score of each of `b x batch x q x d` points."""
    values = score(X := ordinary(X.detach()).requires_grad_())
    return torch.autograd.grad(values.sum(), X)[0]


def by_differences(score: Scorer, X: Tensor, bounds: Tensor) -> Tensor:
    """As `by_autograd` for q = 1, by central differences within the bounds, in one call."""
    lower, upper = bounds.split(1, -2)
    step = _DIFFERENCE_STEP * (upper - lower)
    centres, moves = X.clamp(lower + step, upper - step), torch.diag_embed(step[..., 0, :])
    probes = (centres + torch.cat([moves, -moves], -2)).movedim(-2, 0).unsqueeze(-2)
    ahead, behind = score(probes.flatten(0, 1)).unflatten(0, (2, -1, len(X)))
    return (ahead - behind).movedim(0, -1).unsqueeze(-2) / (2 * step)


def gradient(score: Scorer, X: Tensor, bounds: Tensor, is_light: bool) -> Tensor:
    """The gradient, by differences if they beat autograd. For `is_light`, see `Objective`."""
    if is_light and X.dtype == torch.float64 and 2 * X.numel() <= _MAX_DIFFERENCE_POINTS:
        return by_differences(score, X, bounds)
    return by_autograd(score, X)


@torch.no_grad()
def climb(
    score: Scorer,
    bounds: Tensor,
    X: Tensor,
    steps: int,
    slope_at: Callable[[Tensor], Tensor],
    project: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The ends of climbs from `b x batch x q x d` starts, and their scores (`b x batch`).

    It is conjugate gradient ascent (Polak and Ribière 1969) whose line search tries every stride
    at once, so a step is one call each of `slope_at` and `score`, and never waits on the device.
    Strides are shares of the box, so one length suits every input. `project` moves points into a
    convex part of the box.
    """
    lower, upper = bounds.split(1, -2)
    span, strides = upper - lower, X.new_tensor(_STRIDES).view(-1, *[1] * X.dim())
    reach = X.new_full((*X.shape[:-2], 1, 1), _MAX_REACH)
    direction = last_slope = torch.zeros_like(X)

    def inward(change: Tensor) -> Tensor:
        change = change * torch.where(change > 0, upper > X, lower < X)
        if project is None:
            return change
        length = _PROBE_LENGTH * dot(change, change).rsqrt()
        return ((project(X + (length * change).nan_to_num(0, 0, 0)) - X) / length).nan_to_num(0)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((-2, -1), keepdim=True)

    for step in range(steps):
        slope = inward(slope_at(X) * span).nan_to_num(0, 0, 0)
        if step:
            memory = dot(slope, slope - last_slope) / dot(last_slope, last_slope)
            direction = inward(slope + memory.nan_to_num(0, 0).clamp(min=0) * direction)
        direction, last_slope = direction if step else slope, slope
        unit = (direction * dot(direction, direction).rsqrt()).nan_to_num(0, 0, 0)
        tries = X.addcmul(strides, reach * unit * span).clamp(lower, upper)
        tries = tries if project is None else project(tries)
        values, taken = score(tries.flatten(0, 1)).unflatten(0, tries.shape[:2]).max(0)
        taken = taken[None, ..., None, None]
        X = tries.take_along_dim(taken, 0)[0]
        growth = (_GROWTH * strides.take(taken[0])).clamp(min=_SHRINKAGE)
        reach = (reach * growth).clamp(max=_MAX_REACH)
    return X, values

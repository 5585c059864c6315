"""Gaussian expectations of functions that bend near zero, as links do."""

import torch
from torch import Tensor

_NODES = 32
_REACH = 6.5  # standard deviations
_BEND = 3.5  # the nodes are evenly spaced within about this distance of zero


def gaussian_rule(mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes g and weights w, both `... x k`, with E[h(g)] ≈ Σ w h(g) for g ~ N(mean, variance).

    Gauss–Hermite nodes step over a link's bend once the variance is large. This is the trapezoid
    rule in asinh(g / 3.5), dense at the bend and sparse where the link is straight. The nodes are
    differentiable in the mean and the variance, and the weights are constants.
    """
    mean, deviation = mean.unsqueeze(-1), variance.sqrt().unsqueeze(-1)
    with torch.no_grad():
        # Any such rule integrates a standard normal z, so a narrow one borrows a wider's nodes.
        centre, width = mean / _BEND, deviation.clamp(min=0.1) / _BEND
        steps = torch.linspace(0, 1, _NODES, dtype=mean.dtype, device=mean.device)
        first, last = (centre.add(width, alpha=end).asinh_() for end in (-_REACH, _REACH))
        rising = torch.lerp(first, last, steps).exp_()
        falling = rising.reciprocal()
        z = (rising - falling).sub_(centre, alpha=2).div_(2 * width)
        weights = z.square().mul_(-0.5).exp_().mul_(rising.add_(falling))
        weights /= weights.sum(-1, keepdim=True)
    return torch.addcmul(mean, deviation, z), weights

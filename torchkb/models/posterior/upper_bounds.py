"""Upper bounds on a posterior's marginals that are much cheaper than the marginals themselves."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchkb.models.data.points import Points, concatenate
from torchkb.models.posterior.process import SparseProcess
from torchkb.models.prior.terms import JITTER

RANK = 30  # the directions that remove the most variance; the others are taken to remove none
# The float32 rounding error is measured at some points, and multiplied by this. The error is a sum
# of hundreds of independent terms, so the allowance is some 50 of its standard deviations.
_ROUNDING_SAFETY_FACTOR = 16
_MAX_FLOAT32_ERROR = 0.1  # in the latent; with a larger allowance, float64 is used


def loose_marginals(process: SparseProcess, sign: int) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """The function from `b x q x d` points to upper bounds on sign · mean and on the variance."""
    Z, prior = process.Z, process.prior
    seen = process.block(Z) @ process.upper
    directions = process.upper @ torch.linalg.eigh(seen.mT @ seen).eigenvectors[..., -RANK:]
    columns = torch.cat([process.weights, process.scale_weights, directions], -1)

    product, single = (prior.product(Z, columns, dtype) for dtype in (torch.float64, torch.float32))
    probes = concatenate([Z, process.predicted(1 - Z.X.flip(-2))])
    errors = _ROUNDING_SAFETY_FACTOR * (single(probes) - product(probes))
    if errors.norm(dim=-1).max() < _MAX_FLOAT32_ERROR:
        product = single
    else:
        errors = torch.zeros_like(errors)
    mean_error, shift_error = errors[..., 0].abs().max(), errors[..., 1].abs().max()
    error = errors[..., 2:].norm(dim=-1).max()

    def smooth(points: Points) -> Tensor:
        parts = product(points)
        m = prior.mean(points) + parts[..., 0] + sign * mean_error
        added = (parts[..., 1].double().abs() + shift_error).square()
        removed = (parts[..., 2:].norm(dim=-1).double() - error).relu().square()
        return torch.stack([m, (prior.variance(points) - removed).relu() + added + JITTER], -1)

    def bounds(X: Tensor) -> tuple[Tensor, Tensor]:
        m, v = process.marginals_by(smooth, X, process.width // 2)
        return sign * m, v

    return bounds

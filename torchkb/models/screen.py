"""Bounds on a belief's marginals that are much cheaper than the marginals themselves."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchkb.models.belief import SparseBelief
from torchkb.models.covariance import JITTER
from torchkb.models.surface import Surface

RANK = 31  # the best known directions; the others are taken to remove no variance
# Rounding in float32 is measured at some points, and allowed for this many times over. It is a sum
# of hundreds of independent errors, so that is some 50 of its standard deviations.
_SAFETY = 16
_TOO_ROUGH = 0.1  # in the latent


def loose_marginals(belief: SparseBelief, sign: int) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """The function from `b x q x d` points to upper bounds on sign · mean and on the variance."""
    Z, prior = belief.Z, belief.prior
    seen = belief.block(Z) @ belief.upper
    directions = belief.upper @ torch.linalg.eigh(seen.mT @ seen).eigenvectors[..., -RANK:]
    columns = torch.cat([belief.weights.mT, directions], -1)

    def exact(X: Tensor) -> tuple[Tensor, ...]:
        return prior.mean(X), prior.covariance.variance(X), belief.block(X) @ columns

    read: Callable[[Tensor], tuple[Tensor, ...]] = exact
    mean_error = error = Z.new_zeros(())
    if isinstance(prior.covariance, Surface) and prior.mean_module == prior.covariance.mean:
        single = prior.covariance.in_single_precision(Z, columns)
        probes = torch.cat([Z, 1 - Z.flip(-2)], -2)
        errors = _SAFETY * (single(probes)[2] - exact(probes)[2])
        if errors.norm(dim=-1).max() < _TOO_ROUGH:
            read, mean_error = single, sign * errors[..., 0].abs().max()
            error = errors[..., 1:].norm(dim=-1).max()

    def smooth(rows: Tensor) -> Tensor:
        m, v, product = read(rows)
        removed = (product[..., 1:].norm(dim=-1).double() - error).relu().square()
        return torch.stack([m + product[..., 0] + mean_error, (v - removed).relu() + JITTER], -1)

    def bounds(X: Tensor) -> tuple[Tensor, Tensor]:
        m, v = belief.marginals_by(smooth, X, belief.width // 2)
        return sign * m, v

    return bounds

"""Whitened features of the data: a = L⁻¹ k(Z, x), with L Lᵀ = k(Z, Z)."""

from collections.abc import Iterator

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from torchkb.models.data.points import Points
from torchkb.models.prior.terms import JITTER, Prior
from torchkb.numerics.linalg import identity_like, over_lower
from torchkb.numerics.memory import rows_per_chunk

_KEPT = 2**26  # features are kept up to this many numbers (512 MB), and recomputed beyond


class Features:
    """The prior at some `points`, in chunks, so that memory does not grow with n × m."""

    def __init__(self, prior: Prior, points: Points, Z: Points) -> None:
        self.prior, self.points, self.Z = prior, points, Z
        self.block = prior.against(Z)
        gram = self.block(Z)
        self.root = psd_safe_cholesky(gram + JITTER * identity_like(gram), max_tries=5)
        self.mean = prior.mean(points).expand(points.X.shape[:-1])
        self.variance = prior.variance(points) + JITTER
        step = 4 * rows_per_chunk(Z.X.shape[:-1].numel(), points.X)
        self.spans = [slice(start, start + step) for start in range(0, max(1, len(points)), step)]
        kept = points.X.shape[:-1].numel() * len(Z) <= _KEPT or torch.is_grad_enabled()
        self._kept = list(self._compute(gram if Z is points else None)) if kept else None

    def __iter__(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Each chunk's rows, features (`batch x k x m`) and the variance left unexplained."""
        return iter(self._kept or self._compute(None))

    def _compute(self, whole: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
        for span in self.spans:
            block = self.block(self.points.span(span)) if whole is None else whole[..., span, :]
            A = over_lower(block, self.root)
            explained = torch.linalg.vector_norm(A, dim=-1).square()
            yield span, A, (self.variance[..., span] - explained).clamp(min=0)

"""Whitened features of the data: a = L⁻¹ k(Z, x), with L Lᵀ = k(Z, Z)."""

from collections.abc import Iterator

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from torchkb.models.covariance import JITTER, Prior
from torchkb.numerics.linalg import identity_like, over_lower
from torchkb.numerics.memory import rows_per_chunk

_KEPT = 2**26  # features are kept up to this many numbers (512 MB), and recomputed beyond


class Features:
    """The prior at the rows `X`, in chunks, so that memory does not grow with n × m."""

    def __init__(self, prior: Prior, X: Tensor, Z: Tensor) -> None:
        self.prior, self.X, self.Z = prior, X, Z
        self.block = prior.covariance.against(Z)
        gram = self.block(Z)
        self.root = psd_safe_cholesky(gram + JITTER * identity_like(gram), max_tries=5)
        self.mean = prior.mean(X).expand(X.shape[:-1])
        self.variance = prior.covariance.variance(X) + JITTER
        step = 4 * rows_per_chunk(Z.shape[:-1].numel(), X)
        self.spans = [slice(start, start + step) for start in range(0, max(1, X.shape[-2]), step)]
        kept = X.shape[:-1].numel() * Z.shape[-2] <= _KEPT or torch.is_grad_enabled()
        self._kept = list(self._compute(gram if Z is X else None)) if kept else None

    def __iter__(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Each chunk's rows, features (`batch x k x m`) and the variance left unexplained."""
        return iter(self._kept or self._compute(None))

    def _compute(self, whole: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
        for span in self.spans:
            block = self.block(self.X[..., span, :]) if whole is None else whole[..., span, :]
            A = over_lower(block, self.root)
            explained = torch.linalg.vector_norm(A, dim=-1).square()
            yield span, A, (self.variance[..., span] - explained).clamp(min=0)

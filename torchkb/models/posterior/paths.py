"""Posterior draws as functions, by Matheron's rule (Wilson et al. 2020)."""

import torch
from botorch.sampling.pathwise import SamplePath
from torch import Tensor

from torchkb.models.data.points import Points
from torchkb.models.data.rows import key_uniforms
from torchkb.models.posterior.process import SparseProcess, fold_batches
from torchkb.models.prior.terms import JITTER
from torchkb.numerics.broadcasting import broadcast_shapes
from torchkb.numerics.memory import rows_per_chunk

_FEATURES = 1024


class RatePaths(SamplePath):
    """Draws of the rate: a prior draw in Fourier features, corrected at the inducing points.

    It maps `n x d` points to `sample_shape x batch x n` rates. As with BoTorch's own paths, the
    points' leading dimensions broadcast against `sample_shape x batch`.
    """

    def __init__(self, process: SparseProcess, sample_shape: torch.Size) -> None:
        super().__init__()
        self.process, self.shape, Z = process, torch.Size(sample_shape) + process.batch, process.Z
        with torch.device(Z.X.device):
            self.feature_map = process.prior.random_features(_FEATURES, Z.X.shape[-1])
            features = self._features(Z)

            def normal(width: int) -> Tensor:
                return torch.randn(*self.shape, width, dtype=Z.X.dtype)

            self.prior_weights = normal(features.shape[-1])
            prior = _dot(features, self.prior_weights) + JITTER**0.5 * normal(len(Z))
            whitened = process.q.mean + _dot(process.q.root, normal(len(Z)))
            gap = (_dot(process.root, whitened) - prior).unsqueeze(-1)
            update = torch.cholesky_solve(gap, process.root).squeeze(-1)
            self.salt = torch.randint(2**62, (*self.shape, 1))
            self.update_weights = update + _dot(process.scale_weights, normal(1))

    def forward(self, X: Tensor) -> Tensor:
        return self.process.rate(self.latent(X)).to(X.dtype)

    def latent(self, X: Tensor) -> Tensor:
        """The draws before the link, in float64."""
        process, parts = self.process, []
        rows, unfold = fold_batches(process.transform(X), self.shape)
        for chunk in map(process.predicted, rows.split(rows_per_chunk(_FEATURES, X), -2)):
            prior = process.prior.mean(chunk) + _dot(self._features(chunk), self.prior_weights)
            parts.append(prior + _dot(process.block(chunk), self.update_weights))
        smooth = unfold(torch.cat(parts, -1).unsqueeze(-1)).squeeze(-1)
        if (nugget := process.nugget(X)) is None:
            return smooth
        # Each point's own effect is drawn from its hash, so that the path is a function.
        noise = torch.special.ndtri(key_uniforms(nugget.keys ^ self.salt))
        return nugget.share * (smooth + nugget.shift) + nugget.variance.sqrt() * noise

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """The model is no ensemble."""

    def _features(self, points: Points) -> Tensor:
        batch = broadcast_shapes(points.X.shape[:-2], self.process.batch)
        return self.feature_map(points.at(points.X.expand(*batch, -1, -1)))


def _dot(rows: Tensor, weights: Tensor) -> Tensor:
    """Unlike matmul, einsum does not copy the rows for each draw."""
    return torch.einsum("...nk,...k->...n", rows, weights)

"""Posterior draws as functions, by Matheron's rule (Wilson et al. 2020)."""

from typing import Any

import torch
from botorch.exceptions import UnsupportedError
from botorch.sampling.pathwise import SamplePath, gen_kernel_features
from botorch.sampling.pathwise.posterior_samplers import DrawMatheronPaths
from gpytorch.kernels import AdditiveKernel, ConstantKernel, Kernel
from torch import Tensor

from torchkb.models.belief import SparseBelief, as_rows
from torchkb.models.bernoulli_gp import BernoulliGP
from torchkb.models.copies import frozen
from torchkb.models.covariance import JITTER
from torchkb.models.data import key_uniforms
from torchkb.models.surface_kernel import SurfaceKernel
from torchkb.numerics.memory import rows_per_chunk

_FEATURES = 1024


class RatePaths(SamplePath):
    """Draws of the rate: a prior draw in Fourier features, corrected at the inducing points.

    It maps `n x d` points to `sample_shape x batch x n` rates. As with BoTorch's own paths, the
    points' leading dimensions broadcast against `sample_shape x batch`.
    """

    def __init__(self, belief: SparseBelief, kernel: Kernel, sample_shape: torch.Size) -> None:
        super().__init__()
        self.belief, self.shape, Z = belief, torch.Size(sample_shape) + belief.batch, belief.Z
        with torch.device(Z.device):
            self.maps = _feature_maps(belief, kernel)
            features = self._features(Z)

            def normal(width: int) -> Tensor:
                return torch.randn(*self.shape, width, dtype=Z.dtype)

            self.prior_weights = normal(features.shape[-1])
            prior = _dot(features, self.prior_weights) + JITTER**0.5 * normal(Z.shape[-2])
            whitened = belief.q.mean + _dot(belief.q.root, normal(Z.shape[-2]))
            gap = (_dot(belief.root, whitened) - prior).unsqueeze(-1)
            self.update_weights = torch.cholesky_solve(gap, belief.root).squeeze(-1)
            self.salt = torch.randint(2**62, (*self.shape, 1))

    def forward(self, X: Tensor) -> Tensor:
        return self.belief.link(self.latent(X)).to(X.dtype)

    def latent(self, X: Tensor) -> Tensor:
        """The draws before the link, in float64."""
        belief, parts = self.belief, []
        rows, unfold = as_rows(belief.transform(X), self.shape)
        for chunk in rows.split(rows_per_chunk(_FEATURES, X), -2):
            prior = belief.prior.mean(chunk) + _dot(self._features(chunk), self.prior_weights)
            parts.append(prior + _dot(belief.block(chunk), self.update_weights))
        smooth = unfold(torch.cat(parts, -1).unsqueeze(-1)).squeeze(-1)
        if (own := belief.own(X)) is None:
            return smooth
        # Each point's own effect is drawn from its hash, so that the path is a function.
        noise = torch.special.ndtri(key_uniforms(own.keys ^ self.salt))
        return own.share * (smooth + own.shift) + own.variance.sqrt() * noise

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """The model is no ensemble."""

    def _features(self, X: Tensor) -> Tensor:
        X = X.expand(*torch.broadcast_shapes(X.shape[:-2], self.belief.batch), -1, -1)
        return torch.cat([feature_map(X) for feature_map in self.maps], -1)


def _dot(rows: Tensor, weights: Tensor) -> Tensor:
    """Unlike matmul, einsum does not copy the rows for each draw."""
    return torch.einsum("...nk,...k->...n", rows, weights)


def _feature_maps(belief: SparseBelief, kernel: Kernel) -> list[Any]:
    if isinstance(kernel, SurfaceKernel):
        surface: Any = belief.prior.covariance
        return [surface.random_features(_FEATURES)]
    return [_feature_map(part, belief.Z.shape[-1]) for part in _summands(frozen(kernel))]


def _summands(kernel: Kernel) -> list[Kernel]:
    if isinstance(kernel, AdditiveKernel):
        return [part for child in kernel.kernels for part in _summands(child)]
    return [kernel]


def _feature_map(kernel: Kernel, d: int) -> Any:
    if isinstance(kernel, ConstantKernel):
        return lambda X: kernel.constant.sqrt().unsqueeze(-1) * torch.ones_like(X[..., :1])
    try:
        return gen_kernel_features(kernel, num_inputs=d, num_outputs=_FEATURES)
    except NotImplementedError:
        raise UnsupportedError(
            "Pathwise draws need a sum of constant, RBF and Matérn kernels (scaled or not), but "
            f"the model has a {type(kernel).__name__}. Use MaxPosteriorSampling or KLUCB."
        ) from None


@DrawMatheronPaths.register(BernoulliGP)
def _draw_paths(model: BernoulliGP, *, sample_shape: torch.Size, **ignored: Any) -> RatePaths:
    return RatePaths(model.belief(), model.covar_module, sample_shape)

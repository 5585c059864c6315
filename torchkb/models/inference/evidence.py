"""Expectation propagation's estimate of the evidence, as a differentiable function of the prior.

It chooses hyperparameters better than the ELBO does, which is biased toward small variances where
outcomes are binary (Li, John and Solin 2023). It is no bound, and the certificates do not use it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.linalg import vecdot

from torchkb.models.data.points import Points
from torchkb.models.inference.features import Features
from torchkb.models.inference.sites import RowLikelihood
from torchkb.models.prior.terms import JITTER, Prior
from torchkb.numerics.linalg import identity_like, times
from torchkb.numerics.quadrature import gaussian_rule

_MIN_PRECISION = 1e-9  # a site with less is treated as uninformative
_DAMPING = 0.8


def propagate(
    prior: Prior, X: Points, Z: Points, outcomes: RowLikelihood, sites: Tensor, sweeps: int
) -> tuple[Tensor, Tensor]:
    """The log evidence (`batch`) after some damped, parallel sweeps (Minka 2001), and the sites.

    The evidence is stationary at converged sites, so its gradient needs no pass through them.
    """
    regression = _Regression(prior, X, Z)
    for sweep in range(sweeps + 1):
        tau, nu = sites.tensor_split(2, -1)
        tau, nu = tau.clamp(min=_MIN_PRECISION), nu * (tau > _MIN_PRECISION)
        with torch.set_grad_enabled(torch.is_grad_enabled() and sweep == sweeps):
            gaussian, m, v = regression.given(tau, nu)
        with torch.no_grad():
            corrections, sites = _match_moments(m.detach(), v.detach(), tau, nu, outcomes)
    return gaussian + corrections, sites


def _match_moments(
    m: Tensor, v: Tensor, tau: Tensor, nu: Tensor, outcomes: RowLikelihood
) -> tuple[Tensor, Tensor]:
    """Σ log E_q[likelihood / site], and sites that move q toward those tilted distributions."""
    g, weights = gaussian_rule(m, v)
    site = -tau.unsqueeze(-1) / 2 * (g - (nu / tau).unsqueeze(-1)).square()
    log_weights = weights.log() + outcomes.likelihood.log_prob(g, outcomes.statistics) - site
    weights, offsets = log_weights.softmax(-1), g - m.unsqueeze(-1)
    shift = vecdot(weights, offsets)
    variance = vecdot(weights, (offsets - shift.unsqueeze(-1)).square())
    # A log-concave likelihood has τ >= 0, so the limit of −τ only catches quadrature error.
    rise = _DAMPING * (1 / variance - 1 / v).maximum(-tau)
    moved = torch.cat([tau + rise, nu + rise * (m + shift) + _DAMPING * shift / v], -1)
    sites = moved.where(moved.isfinite().all(-1, keepdim=True), torch.cat([tau, nu], -1))
    return log_weights.logsumexp(-1).sum(-1), sites


class _Regression:
    """Gaussian regression on sites, each of which observes ν / τ with the variance 1 / τ.

    If `Z` is not `X`, the variance that it leaves unexplained is taken as independent (FITC).
    """

    def __init__(self, prior: Prior, X: Points, Z: Points) -> None:
        self.is_exact, self.mean = Z is X, prior.mean(X)
        self.nugget: Any = JITTER + (0 if prior.row_variance is None else prior.row_variance)
        if self.is_exact:
            self.matrix = prior.against(X)(X)
        else:
            _, features, unexplained = zip(*Features(prior, X, Z), strict=True)
            self.matrix = torch.cat(features, -2)
            self.nugget = self.nugget + torch.cat(unexplained, -1)

    def given(self, tau: Tensor, nu: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """log E_prior[Π site], and the means and variances of q."""
        share = 1 / (1 + tau * self.nugget)
        # In units of each site's noise and nugget, the observations' covariance is I + a matrix.
        root = (share * tau).sqrt()
        y = root * (nu / tau - self.mean)
        if self.is_exact:
            scaled = self.matrix * (root.unsqueeze(-1) * root.unsqueeze(-2))
            quadratic, log_determinant, inverse = _Gaussian.apply(scaled, y)
            solved, diagonal = times(inverse, y.detach()), inverse.diagonal(dim1=-2, dim2=-1)
        else:
            A = self.matrix * root.unsqueeze(-1)
            explained, log_determinant, inverse = _Gaussian.apply(A.mT @ A, times(A.mT, y))
            quadratic, A, y = vecdot(y, y) - explained, A.detach(), y.detach()
            gain = A @ inverse
            solved, diagonal = y - times(gain, times(A.mT, y)), 1 - vecdot(gain, A)
        log_density = (share.log().sum(-1) - quadratic - log_determinant) / 2
        v = ((1 - share * diagonal) / tau).clamp(min=1e-16)
        return log_density, (nu - root * solved) / tau, v


class _Gaussian(torch.autograd.Function):
    """yᵀM⁻¹y, log det M and M⁻¹, for M = matrix + I. Only the first two are differentiable.

    Their gradients have a closed form in M⁻¹, which is quicker than autograd through Cholesky.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        identity = identity_like(matrix)
        lower, failed = torch.linalg.cholesky_ex(matrix + identity)
        half = torch.linalg.solve_triangular(lower, identity, upper=False)
        whitened = times(half, y)
        ctx.save_for_backward(inverse := half.mT @ half, times(half.mT, whitened))
        ctx.mark_non_differentiable(inverse)
        log_determinant = 2 * lower.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return (
            vecdot(whitened, whitened),
            log_determinant.masked_fill(failed > 0, torch.nan),
            inverse,
        )

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, by_quadratic: Tensor, by_log: Tensor, _: Tensor
    ) -> tuple[Tensor, Tensor]:
        inverse, solved = ctx.saved_tensors
        weighted = solved * by_quadratic.unsqueeze(-1)
        by_matrix = inverse * by_log[..., None, None] - weighted.unsqueeze(-1) * solved.unsqueeze(
            -2
        )
        return by_matrix, 2 * weighted

"""The posterior update: natural-gradient steps on one Gaussian site for each distinct point.

A site is exp(ν g − τ g² / 2), and q is the prior times the sites. At the ELBO's maximum, τ is the
expected curvature of that point's log likelihood and ν − τ m its expected slope (Opper and
Archambeau 2009; Khan and Lin 2017; Adam et al. 2021). Sites are held as `batch x 2n`: τ, then ν.
"""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from torchkb.models.inference.features import Features
from torchkb.models.likelihoods.likelihood import Likelihood
from torchkb.numerics.anderson import Anderson
from torchkb.numerics.linalg import identity_like, over_lower, squared_norms, weighted_gram

TOLERANCE = 1e-8  # about the nats of ELBO left to gain
ROUGH_TOLERANCE = 1e-3
MAX_STEPS = 200


class RowLikelihood(NamedTuple):
    """A likelihood, and its statistics of the results at each row."""

    likelihood: Likelihood
    statistics: Tensor


class Solution(NamedTuple):
    """q at given sites. The whitened inducing values are N(mean, root rootᵀ)."""

    sites: Tensor
    mean: Tensor
    root: Tensor  # upper triangular
    m: Tensor  # the latent's marginals at the rows
    v: Tensor
    unexplained: Tensor  # the part of v that the inducing values leave, and no site can lessen
    kl: Tensor
    elbo: Tensor
    target: Tensor  # the sites after a full natural-gradient step


def shrinkage(tau: Tensor, nugget: Tensor | None) -> Tensor:
    """1 / (1 + τ · nugget): how much a nugget weakens a site's effect on the smooth part."""
    return torch.ones_like(tau) if nugget is None else 1 / (1 + tau * nugget)


def evaluate(features: Features, outcomes: RowLikelihood, sites: Tensor) -> Solution:
    """q at `sites`, its ELBO, and where a full step leads."""
    tau, nu = sites.tensor_split(2, -1)
    nugget = features.prior.row_variance
    share = shrinkage(tau, nugget)
    weight, pull = share * tau, share * (nu - tau * features.mean)

    precision = torch.zeros_like(features.root)
    natural_mean = torch.zeros_like(features.root[..., 0])
    for span, A, _ in features:
        precision = precision + weighted_gram(A, weight[..., span])
        natural_mean = natural_mean + (pull[..., None, span] @ A).squeeze(-2)
    # A margin the size of the rounding error keeps the precision above the identity.
    margin = 1e-15 * precision.detach().diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
    identity = identity_like(precision)
    lower, failed = torch.linalg.cholesky_ex(precision + (1 + margin) * identity)
    root = over_lower(identity, lower).contiguous()  # BLAS is slow with two transposed factors
    mean = torch.cholesky_solve(natural_mean.unsqueeze(-1), lower).squeeze(-1)

    parts = [
        ((mean.unsqueeze(-2) @ A.mT).squeeze(-2), squared_norms(A, root), unexplained)
        for _, A, unexplained in features
    ]
    offset, spread, unexplained = (torch.cat(part, -1) for part in zip(*parts, strict=True))
    m, v = features.mean + offset, spread + unexplained
    kl = (root.square().sum((-2, -1)) + vecdot(mean, mean) - mean.shape[-1]) / 2
    kl = kl + lower.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    if nugget is not None:
        squared_pull = (nu - tau * m).square() + tau.square() * v
        kl = kl + (share - 1 - share.log() + share.square() * nugget * squared_pull).sum(-1) / 2
        m, v = share * (m + nugget * nu), share * (share * v + nugget)
        unexplained = share.square() * unexplained

    value, slope, curvature = outcomes.likelihood.expected(m, v, outcomes.statistics)
    target = torch.cat([curvature, slope + curvature * m], -1)
    elbo = (value.sum(-1) - kl).masked_fill(failed > 0, torch.nan)
    return Solution(sites, mean, root, m, v, unexplained, kl, elbo, target)


@torch.no_grad()
def solve(
    features: Features, outcomes: RowLikelihood, sites: Tensor, tolerance: float = TOLERANCE
) -> Solution:
    """Maximise the ELBO from `sites`. Each batch member takes its own steps.

    Full steps oscillate where the latent variance is large, and damped ones converge slowly, so
    Anderson acceleration extrapolates them. A step is rejected if it lowers the ELBO, or if its
    negative precisions leave no proper Gaussian. A shorter step without extrapolation follows.
    """
    best = _proper_start(features, outcomes, sites)
    history = Anderson()
    damping, plain = torch.ones_like(best.elbo), torch.ones_like(best.elbo, dtype=torch.bool)
    for _ in range(MAX_STEPS):
        residual = best.target - best.sites
        distance = _natural_units(best, residual).square().sum(-1)
        active = (distance > tolerance) & (damping > 1e-12)
        if not active.any():
            break
        step = history.propose(best.sites, residual, damping, partial(_natural_units, best))
        step = torch.where(active.unsqueeze(-1), _keep_positive(best, step), best.sites)
        trial = evaluate(features, outcomes, step)
        rounding = 1e-11 * (1 + best.elbo.abs())
        accept = active & (trial.elbo > best.elbo - rounding)
        damping = (damping * torch.where(accept, 1.5, torch.where(plain, 0.3, 0.7))).clamp(max=1)
        plain = ~accept
        if accept.all():
            best = trial
        else:
            history.forget(~accept)
            best = Solution(*(_where(accept, *pair) for pair in zip(trial, best, strict=True)))
    return best


def differentiable(features: Features, outcomes: RowLikelihood, sites: Tensor) -> Solution:
    """q at solved `sites`, with the gradient of their fixed point in the features."""
    held = sites.detach().requires_grad_()
    solution = evaluate(features, outcomes, held)
    moved = sites + (solution.target - solution.target.detach())
    half = torch.full_like(solution.elbo, 0.5)

    def implicit(gradient: Tensor | None) -> Tensor | None:
        """Solve x = gradient + Jᵀx, for the step's Jacobian J."""
        if gradient is None:
            return None
        x, history = gradient, Anderson()
        for _ in range(MAX_STEPS):
            residual = gradient + torch.autograd.grad(solution.target, held, x, True)[0] - x
            if (residual.norm(dim=-1) <= math.sqrt(TOLERANCE) * x.norm(dim=-1)).all():
                break
            x = history.propose(x, residual, half, lambda change: change)
        return x

    moved.register_hook(implicit)
    return evaluate(features, outcomes, moved)


def _proper_start(features: Features, outcomes: RowLikelihood, sites: Tensor) -> Solution:
    """q at `sites`. If that is no proper Gaussian, the sites of negative precision are dropped."""
    q = evaluate(features, outcomes, sites)
    if outcomes.likelihood.is_log_concave or q.elbo.isfinite().all():
        return q
    is_kept = (sites.tensor_split(2, -1)[0] >= 0) | q.elbo.isfinite().unsqueeze(-1)
    return evaluate(features, outcomes, sites * is_kept.tile(2))


def _natural_units(q: Solution, change: Tensor) -> Tensor:
    """A change of sites, scaled so that its squared norm is about the divergence that it causes."""
    tau, nu = change.tensor_split(2, -1)
    return torch.cat([tau * q.v / 2, (nu - tau * q.m) * (q.v / 2).sqrt()], -1)


def _keep_positive(q: Solution, sites: Tensor) -> Tensor:
    """Limit extrapolated `sites`, so that no precision turns negative or grows more negative.

    ν moves with τ, which keeps each site's slope at the mean.
    """
    tau, nu = sites.tensor_split(2, -1)
    least = torch.minimum(q.sites, q.target).tensor_split(2, -1)[0]
    lift = (least.minimum(least / 4) - tau).clamp(min=0)
    return torch.cat([tau + lift, nu + lift * q.m], -1)


def _where(members: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(
        members.view(members.shape + (1,) * (other.dim() - members.dim())), chosen, other
    )

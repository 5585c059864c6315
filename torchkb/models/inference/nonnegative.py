"""The posterior when some coefficients have a Gamma prior, and so cannot be negative.

A Gaussian cannot hold that exactly. So the coefficients' mean is the mode of the posterior of their
logarithms, and each gets a Gaussian site that keeps it at least two standard deviations above 0.
The same then holds for any sum of them with positive weights. So the latent's mean and the ends of
its 95% interval are monotone, as is the rate's mean, which is taken within that margin.

Those sites understate the variance where the curve is flat. So the average variance that they
remove at the rows is added back to predictions, as one random shift of the whole curve.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.linalg import vecdot

from torchkb.models.inference.features import Features
from torchkb.models.inference.sites import RowLikelihood, Solution, solve
from torchkb.models.prior.terms import Basis
from torchkb.numerics.linalg import identity_like, over_lower, times

MARGIN = 2.0  # standard deviations
_ROUNDS, _TOLERANCE = 12, 1e-4  # of solving the rows' sites and the coefficients' in turn
_STEPS, _STEP_TOLERANCE = 60, 1e-6  # of Newton's method
_TO_THE_BOUNDARY = 0.98  # the largest share of the way to 0 that a step may go


@torch.no_grad()
def solve_nonnegative(
    free: Features, outcomes: RowLikelihood, sites: Tensor, tolerance: float
) -> tuple[Features, Solution]:
    """As `solve`, but also returns the constrained prior's features, which q's sites determine."""
    (basis,) = free.prior.nonnegative
    assert basis.shapes is not None
    # Coefficients are in units of their prior deviations. This is their covariance with q's values.
    shared = over_lower(free.prior.with_only(basis).random_features(0, 0)(free.Z).mT, free.root)
    for rounds_left in reversed(range(_ROUNDS)):
        loose = solve(free, outcomes, sites, torch.inf)
        left = shared @ loose.root
        change = left @ left.mT - shared @ shared.mT
        mean = basis.shapes.sqrt() + times(shared, loose.mean)
        tau, nu = _sites(mean, change + identity_like(change), basis.shapes).unsqueeze(-2)
        closer = replace(basis, variances=basis.variances / tau)
        closer = closer.with_means(basis.variances.sqrt() * nu / tau)
        features = Features(free.prior.replacing(basis, closer), free.points, free.Z)
        q = solve(
            features, outcomes, sites, max(tolerance, _TOLERANCE) if rounds_left else torch.inf
        )
        if torch.equal(q.sites, sites):
            break
        sites = q.sites
    weights = q.sites.tensor_split(2, -1)[0].relu() + 1e-300
    taken = (vecdot(weights, loose.v - q.v) / weights.sum(-1).clamp(min=1e-300)).relu()
    shift = Basis(lambda at: at.covariates["predicted"].unsqueeze(-1), taken[..., None, None])
    return Features(free.prior.replacing(basis, closer, shift), free.points, free.Z), q


def _sites(mean: Tensor, covariance: Tensor, shapes: Tensor) -> Tensor:
    """τ and ν (`2 x batch x k`), from the posterior under the Gaussian prior N(√shape, 1)."""
    values, vectors = torch.linalg.eigh(covariance)
    gained = values.clamp(min=1e-12).reciprocal() - 1  # the likelihood's precision
    precision, concave = ((vectors * w.unsqueeze(-2)) @ vectors.mT for w in (gained, gained.relu()))
    slope = mean - shapes.sqrt()  # of the log likelihood, at `mean`
    m = _mode(concave, times(concave, mean) + slope - shapes.sqrt(), shapes)
    tau = (MARGIN / m).square()
    return torch.stack([tau, tau * m + times(precision, m - mean) - slope])


def _mode(P: Tensor, h: Tensor, shapes: Tensor) -> Tensor:
    """The m > 0 that maximises h · m − mᵀ P m / 2 + shapes · log m, by primal-dual Newton steps."""
    m = dual = shapes.sqrt().expand_as(h)
    for _ in range(_STEPS):
        gradient = h - times(P, m) + shapes / m
        step = torch.linalg.solve_ex(P + torch.diag_embed(dual / m), gradient).result
        dual_step = (shapes - dual * (m + step)) / m
        m, dual = (x + _step_length(x, dx) * dx for x, dx in ((m, step), (dual, dual_step)))
        if (step / m).abs().max() < _STEP_TOLERANCE:
            break
    return m


def _step_length(x: Tensor, step: Tensor) -> Tensor:
    """The share of a step that keeps `x` positive."""
    return _TO_THE_BOUNDARY / (-step / x).amax(-1, keepdim=True).clamp(min=_TO_THE_BOUNDARY)

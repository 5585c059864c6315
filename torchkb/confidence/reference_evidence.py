"""A lower bound on the evidence of the counts, under a prior that was fixed before them.

The prior is a mixture of GP classifiers. Changing it changes how wide the bounds are, never
whether they hold. The proof needs only that nothing here can err upward: see docs/theory.md.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import erfc

from torchkb.models.data.points import Points
from torchkb.models.inference import inducing, sites
from torchkb.models.inference.features import Features
from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.likelihoods.likelihood import first_sites
from torchkb.models.prior.terms import Nugget, PointMap, Prior, Term

BASE_VARIANCE = 16.0  # of the log odds' common level: rates from 1e-4 to 0.9999 are all in reach
_BEND = 4.0
_TOLERANCE = 0.02  # nats, out of the ten or more that set a width
_NUMBERS = 2**21  # in one chunk of runs

# Weight; amplitudes of the kernel and of its bent form; standard deviation of an effect per point.
# The log odds of a function in the RKHS need not be in it, which the last three rows allow for.
MIXTURE = (
    (1, 0.1, 0, 0),
    (3, 0.4, 0, 0),
    (6, 1.0, 0, 0),
    (3, 2.5, 0, 0),
    (1, 8.0, 0, 0),
    (1, 1.0, 0.7, 0),
    (0.5, 0.5, 0, 0.3),
    (0.5, 0.5, 0, 1.5),
)


@dataclass(frozen=True, eq=False)
class _Lookup(Term):
    """G covariances of the rows. A point is a row's number and the variance of its noise.

    Only inducing points have noise, which leaves the prior as it is. It keeps the kernel's own
    rounding out of their Cholesky factor.
    """

    gram: Tensor
    amplitude: Tensor
    bent: Tensor

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        return lambda points: self._between(points.X.unsqueeze(-2), Z.X.unsqueeze(-3))

    def variance(self, points: Points) -> Tensor:
        return self._between(points.X.unsqueeze(-2), points.X.unsqueeze(-2)).squeeze(-1)

    def _between(self, x: Tensor, z: Tensor) -> Tensor:
        i, j = x[..., 0].long(), z[..., 0].long()
        k = self.gram[i, j] + (i == j) * torch.minimum(x[..., 1], z[..., 1])
        # A Gaussian kernel on the RKHS's own distance is universal even where k has finite rank.
        bent = (_BEND * (k - (self.gram[i, i] + self.gram[j, j]) / 2)).exp()
        return BASE_VARIANCE + self.amplitude.square() * k + self.bent.square() * bent


@torch.no_grad()
def log_evidence(gram: Tensor, successes: Tensor, trials: Tensor, error: float = 0) -> Tensor:
    """R lower bounds on the log evidence of `R x n` counts at distinct rows with this kernel.

    The kernel's entries are of the order of 1, and right to a relative `error`.
    """
    table = gram.new_tensor(MIXTURE)
    _, amplitude, bent, effect = table.T[..., None, None]
    covariance = _Lookup(gram, amplitude.unsqueeze(-1), bent.unsqueeze(-1))
    numbers = torch.arange(len(gram), dtype=gram.dtype, device=gram.device)
    X = torch.stack([numbers, torch.zeros_like(numbers)], -1)
    Z = torch.stack([numbers, error * gram.diagonal().max().expand_as(numbers)], -1)
    if len(X) > inducing.FEW:
        Z = Z[_inducing_rows(gram, X, successes, trials)]
    prior = Prior([covariance, Nugget(setting=effect.square())])
    features = Features(prior, *(Points(rows.expand(len(table), 1, -1, 2)) for rows in (X, Z)))

    runs = max(1, _NUMBERS // (len(table) * len(X) * max(len(Z), 64)))
    elbos = []
    for S, N in zip(successes.split(runs), trials.split(runs), strict=True):
        outcomes = sites.RowLikelihood(
            Binomial(), torch.stack([S, N], -1).expand(len(table), -1, -1, 2)
        )
        q = sites.solve(features, outcomes, first_sites(*outcomes), _TOLERANCE)
        elbos.append(expected_log_likelihood(q.m, q.v, S, N).sum(-1) - q.kl)
    # A component whose fit broke down counts for nothing, which also errs downward.
    elbo = torch.cat(elbos, -1).nan_to_num(-math.inf, -math.inf)
    weights = table[:, :1] / table[:, 0].sum()
    return (elbo + weights.log()).logsumexp(0)


def expected_log_likelihood(m: Tensor, v: Tensor, successes: Tensor, trials: Tensor) -> Tensor:
    """A lower bound on E[S log σ(g) + (N − S) log σ(−g)] for g ~ N(m, v).

    Softplus is convex, so its chords lie above it, and their Gaussian integral is exact. A
    Gauss rule is more accurate, but can err either way.
    """
    step, reach = 0.25, 9.0
    knots = torch.arange(-reach - step, reach + 1.5 * step, step, dtype=m.dtype, device=m.device)
    t = knots.abs()
    beyond = (-t.square() / 2).exp() / math.sqrt(2 * math.pi) - t * erfc(t / math.sqrt(2)) / 2
    # E (Z − t)⁺ has the mean of each knot's hat function as its second difference.
    nodes = knots[1:-1]
    weights = beyond.diff(n=2) / step + (nodes == 0)
    deviation, rare = v.sqrt(), torch.where(m > 0, trials - successes, successes)
    g = torch.addcmul(-m.abs().unsqueeze(-1), deviation.unsqueeze(-1), nodes)
    softplus = torch.logaddexp(g, g.new_zeros(())) @ weights
    tails = 1e-18 * (1 + 10 * deviation)  # what lies beyond the last knots
    return -(rare * m.abs() + trials * (softplus + tails)) * (1 + 1e-14)


def _inducing_rows(gram: Tensor, X: Tensor, successes: Tensor, trials: Tensor) -> Tensor:
    """Rows for all runs and components: those that the roughest prior needs."""
    precision = ((successes + 0.5) * (trials - successes + 0.5) / (trials + 1)).amax(0)
    roughest = Prior([_Lookup(gram, gram.new_tensor(2.5), gram.new_tensor(0.7))])
    return inducing.choose(roughest, Points(X), precision * trials.amax(0).sign(), inducing.MOST)

"""A belief with a few more results, at a fraction of the cost of solving it again.

Each new result gets the site of one natural-gradient step, the old sites stay, and the new points
join the inducing points. That is one step of a Kalman filter, and as good while it is short.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchkb.models.belief import SparseBelief
from torchkb.models.covariance import JITTER
from torchkb.models.data import merge
from torchkb.models.rows import Rows
from torchkb.numerics.linalg import gain, identity_like, times

_LONGEST = 0.75  # step of the latent's mean


def sketch(
    belief: SparseBelief, X: Tensor, successes: Tensor, trials: Tensor
) -> SparseBelief | None:
    """With counts at `batch x k x d` points, or None if they surprise it. It cannot draw paths."""
    X, successes, trials = merge(X, successes, trials)
    inputs, count = belief.transform(X), X.shape[-2]
    Z = torch.cat([belief.Z, inputs], -2)
    blocks = belief.prior.covariance.against(Z)
    block, prior = blocks(inputs).tensor_split([-count], -1)
    factor = block @ belief.upper
    covariance = prior - factor @ factor.mT + JITTER * identity_like(prior)

    m, v = belief.mean(inputs, block), covariance.diagonal(0, -2, -1).abs()
    own = belief.own(X)
    m, v = (m, v) if own is None else own.marginals(m, v)
    _, slope, tau = belief.link.expected(m, v, successes, trials)
    precision, pull, own_step = tau, slope, slope.new_zeros(())
    if own is not None:
        passing = (1 + tau * own.variance).reciprocal()
        precision, pull = own.share.square() * passing * tau, own.share * passing * slope
        own_step = own.variance * passing * slope
    G = gain(covariance, precision)
    pull = pull - times(G, times(G.mT, times(covariance, pull)))
    if not (times(covariance, pull).abs() + own_step.abs()).max() < _LONGEST:
        return None

    # A row of `blocks` times this is a point's covariance with the new ones.
    cross = torch.cat([-belief.upper @ factor.mT, identity_like(G).expand_as(G)], -2)
    rows = belief.rows.plus(Rows(X, successes, trials, tau, slope + tau * m, trials > 0))
    return replace(
        belief,
        rows=rows,
        train_X=rows.X,
        sites=rows.sites,
        Z=Z,
        block=blocks,
        upper=torch.cat([pad(belief.upper, (0, 0, 0, count)), cross @ G], -1),
        weights=pad(belief.weights, (0, count)) + times(cross, pull).unsqueeze(-2),
    )

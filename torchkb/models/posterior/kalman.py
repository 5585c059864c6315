"""A posterior with a few more results, at a fraction of the cost of solving it again.

Each new result gets the site of one natural-gradient step, the old sites stay, and the new points
join the inducing points. That is one step of a Kalman filter. It is close to a full solve while
the mean moves little.
"""

from dataclasses import replace

import torch
from torch.nn.functional import pad

from torchkb.models.data.observations import Observations
from torchkb.models.data.points import concatenate
from torchkb.models.posterior.process import SparseProcess
from torchkb.models.prior.terms import JITTER
from torchkb.numerics.linalg import gain, identity_like, times

_MAX_MEAN_STEP = 0.75  # in the latent; a longer step needs a full solve


def kalman_update(process: SparseProcess, new: Observations) -> SparseProcess | None:
    """`process` with the `new` rows, or None if they move its mean too far for one step.

    It is also None if the nugget differs between rows, which needs a full solve. The updated
    process cannot draw paths.
    """
    if (variance := process.prior.row_variance) is not None and variance.shape[-1] > 1:
        return None
    points = new.points.at(process.transform(new.X))
    Z = concatenate([process.Z, points])
    blocks = process.prior.against(Z)
    block, prior = blocks(points).tensor_split([-len(points)], -1)
    factor = block @ process.upper
    covariance = prior - factor @ factor.mT + JITTER * identity_like(prior)

    m = process.prior.mean(points) + (block @ process.weights).squeeze(-1)
    v = covariance.diagonal(0, -2, -1).abs()
    nugget = process.nugget(new.X)
    m, v = (m, v) if nugget is None else nugget.marginals(m, v)
    _, slope, tau = process.likelihood.expected(m, v, new.statistics)
    precision, pull, own_step = tau, slope, slope.new_zeros(())
    if nugget is not None:
        passing = (1 + tau * nugget.variance).reciprocal()
        precision, pull = nugget.share.square() * passing * tau, nugget.share * passing * slope
        own_step = nugget.variance * passing * slope
    G = gain(covariance, precision)
    pull = pull - times(G, times(G.mT, times(covariance, pull)))
    if not (times(covariance, pull).abs() + own_step.abs()).max() < _MAX_MEAN_STEP:
        return None

    # A row of `blocks` times this is a point's covariance with the new ones.
    cross = torch.cat([-process.upper @ factor.mT, identity_like(G).expand_as(G)], -2)
    rows = process.rows.plus(new._replace(tau=tau, nu=slope + tau * m))
    more_rows = (0, 0, 0, len(points))
    return replace(
        process,
        rows=rows,
        Z=Z,
        block=blocks,
        upper=torch.cat([pad(process.upper, more_rows), cross @ G], -1),
        weights=pad(process.weights, more_rows) + cross @ pull.unsqueeze(-1),
        scale_weights=pad(process.scale_weights, more_rows),
    )

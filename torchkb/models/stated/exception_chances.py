"""The chance that a tried setting is an exception to what the other results predict for it."""

import torch
from torch import Tensor
from torch.linalg import vecdot

from torchkb.models.data.rows import Merger
from torchkb.models.inference.sites import shrinkage
from torchkb.models.posterior.process import SparseProcess
from torchkb.models.prior.effects.exceptions import DEPARTURE
from torchkb.models.stated.tried import Tried
from torchkb.numerics.linalg import over_lower

_MAX_TESTED_ROWS = 4096  # the most informative and the most surprising are kept


@torch.no_grad()
def exception_chances(process: SparseProcess, tried: Tried) -> Tensor:
    """`batch x n`: the chance that each of the `tried` settings is an exception.

    An exception shifts the latent in all of its setting's rows. With the sites as Gaussian
    observations, the score and the information of that shift give its Bayes factor.
    """
    rows = process.rows
    if tried.columns == ():  # Every input is monotone, and an exception would violate that.
        return torch.zeros_like(tried.trials)
    slopes = rows.nu - rows.tau * process.q.m
    precisions = rows.tau.relu() * shrinkage(rows.tau.relu(), process.prior.row_variance)
    tested = (precisions + slopes.abs()).topk(min(_MAX_TESTED_ROWS, slopes.shape[-1])).indices
    slopes, precisions = slopes.gather(-1, tested), precisions.gather(-1, tested)
    # The inner product of two rows' factors is the posterior covariance of their latents.
    factors = over_lower(process.block(process.at_rows.take(tested)), process.root) @ process.q.root
    weighted, points = precisions.unsqueeze(-1) * factors, rows.points.take(tested)
    if points.sides is not None:  # A shift of the rival lowers a duel's latent.
        slopes, weighted = torch.cat([slopes, -slopes], -1), torch.cat([weighted, -weighted], -2)
        points, precisions = points.sides, precisions.tile(2)

    settings = Merger(tried.keys(points.X))
    score, explained = settings.sum(slopes), settings.sum(weighted)
    information = (settings.sum(precisions) - vecdot(explained, explained)).relu()
    variance = DEPARTURE**2 * process.link.unit_variance
    growth = 1 + variance * information
    log_bayes_factors = (variance * score.square() / growth - growth.log()) / 2

    is_tried, places = tried.find(points.X)
    found = torch.zeros_like(tried.trials).scatter_reduce(
        -1,
        places,
        log_bayes_factors.gather(-1, settings.slots).where(is_tried, -torch.inf),
        "amax",
        include_self=False,
    )
    return (found + tried.surprise.logit()).sigmoid()

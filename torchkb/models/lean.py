"""Intervals that allow for the prior itself being somewhat wrong.

A real surface is no draw from the prior. If it is smoother, the best of many estimates is
flattered; if its peak is sharper, that is underrated. Both errors are largest where the mean still
leans on the prior's scale. So that scale is taken as uncertain, and its effect on the mean is added
to the covariance, to first order (Garnett, Osborne and Hennig 2014). Where results settle the rate,
it adds nothing.
"""

from torch import Tensor

from torchkb.models.belief import SparseBelief
from torchkb.models.hyperparameters import Hyperparameters

_DOUBT = 1.4  # the standard deviation of the scale's logarithm; chosen by coverage on the boxes


def lean(prior: Hyperparameters, belief: SparseBelief, X: Tensor, m: Tensor) -> Tensor:
    """How far one deviation of the scale moves the means `m` (`b x q`) at `b x q x d` points.

    A prior that has no doubt of its own, such as a user's kernel, is taken at its word.
    """
    if not prior.is_default or prior.covar_module.sizes.is_fixed():
        return 0 * m
    return belief.bolder(_DOUBT).marginals(X)[0] - m

"""Whether an estimated gain is real, in a way that allows for a look after every batch.

A posterior with no mass at a gain of 0 passes 95% sooner or later, even between equal settings. So
here "better" and "worse" each have the prior weight 1, and "equal" has a weight for each setting
that is compared. The Bayes factor against "equal" is the mixture likelihood ratio of Robbins
(1970). By Ville's inequality, if all are equal, the chance that any is ever called better at 95% is
at most 1 in 19. That takes the estimates to be Gaussian, so it is approximate.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, logsumexp, softmax

SETTLED = 0.95
_SIZES = np.array([0.1, 0.3, 1.0])  # the prior's standard deviations of a real gain, in log odds
_MAX_GROWTH = 100.0  # beyond this, the estimate is too near 0 to plan by


def chance_better(gain: float, error: float, comparisons: int) -> float:
    """The probability of a true gain above 0, from an estimate and its error in log odds."""
    z, kept = gain / error, _SIZES**2 / (_SIZES**2 + error**2)
    log_bayes_factors = (kept * z**2 + np.log(error**2 / (_SIZES**2 + error**2))) / 2
    better, worse = (
        logsumexp(log_bayes_factors + log_ndtr(sign * z * kept**0.5), b=2 / len(_SIZES))
        for sign in (1, -1)
    )
    return float(softmax([better, worse, math.log(comparisons)])[0])


def growth_needed(gain: float, error: float, comparisons: int) -> float | None:
    """By what factor the trials must grow to settle a gain or a loss of just this size.

    It is 1 if that is settled already, and None if it is over 100.
    """

    def surplus(growth: float) -> float:
        return chance_better(abs(gain), error / math.sqrt(growth), comparisons) - SETTLED

    if surplus(1) >= 0:
        return 1.0
    return float(brentq(surplus, 1, _MAX_GROWTH)) if surplus(_MAX_GROWTH) > 0 else None

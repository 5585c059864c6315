"""Priors on positive hyperparameters. Each is stated for the logarithm, by its mode and spread."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Hyperprior:
    """The prior of `count` hyperparameters.

    Attributes:
        mode: The value at which the density of the logarithm is highest.
        spread: The standard deviation of the logarithm, judged by the curvature at the mode.
        in_log_odds: Whether it is a size of the latent, which another link rescales.
        odds_against: If above 0, the hyperparameter is 0 unless the data favour its effect by
            more than these prior odds: a spike-and-slab prior.
    """

    mode: float
    spread: float
    count: int = 1
    in_log_odds: bool = True
    odds_against: float = 0.0
    light_tailed: ClassVar[bool]


class LogNormal(Hyperprior):
    """For a size that may be far larger than its mode."""

    light_tailed = False


class Gamma(Hyperprior):
    """With the shape 1 / spread². For the size of an effect that extrapolates.

    Results that are all 0 or all 1 favour ever larger effects. Its exponential tail resists that,
    as a penalised-complexity prior does (Simpson et al. 2017).
    """

    light_tailed = True

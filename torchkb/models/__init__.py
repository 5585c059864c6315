"""The GPyTorch classifier as a BoTorch model."""

from torchkb.models.bernoulli_gp import BernoulliGP
from torchkb.models.outcomes import Duel, Measured, YesNo
from torchkb.models.stated.prediction import Prediction

__all__ = ["BernoulliGP", "Duel", "Measured", "Prediction", "YesNo"]

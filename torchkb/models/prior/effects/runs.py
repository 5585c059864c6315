"""Scatter between runs that is larger than chance allows."""

from dataclasses import dataclass

import torch
from torch.nn.functional import softplus

from torchkb.models.data.layout import Input
from torchkb.models.data.observations import Observations
from torchkb.models.likelihoods.likelihood import Likelihood
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import Nugget, Part


@dataclass(frozen=True)
class RunEffect(Effect):
    """An independent shift of each run of several trials. It is absent unless the data show it.

    Such scatter has two explanations: each run has noise, or each setting has an effect of its own.
    They are equally likely at first, and only repeats of a setting tell them apart. The runs at a
    setting stay merged, and their noise is averaged (Williams 1982).
    """

    size: Hyperprior = LogNormal(0.25, 1.0, odds_against=10)

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"runs": self.size}

    def could_show(self, rows: Observations, likelihood: Likelihood) -> bool:
        return bool(likelihood.runs(rows.statistics).concentration.any())

    def build(self, given: Given) -> Part:
        return self.nugget(given)

    def nugget(self, given: Given) -> Nugget:
        """The variance, split between the two explanations by the evidence of repeats."""
        variance = given["runs"].square().squeeze(-1)
        runs = given.likelihood.runs(given.observations.statistics)
        # Under run noise, Pearson's χ² within a row is larger by this factor.
        inflation = 1 + variance * runs.sensitivity
        log_ratios = (runs.chi_square * (1 - 1 / inflation) - runs.degrees * inflation.log()) / 2
        log_odds = log_ratios.sum(-1, keepdim=True)
        is_noise, is_setting = log_odds.sigmoid(), (-log_odds).sigmoid()
        averaged = variance * runs.concentration
        return Nugget(
            untried=is_setting * variance,
            setting=is_setting * variance,
            noise=is_noise * averaged,
            disputed=(is_noise * is_setting).detach().sqrt() * averaged,
            log_likelihood=(softplus(log_odds) - softplus(torch.zeros_like(log_odds))).squeeze(-1),
        )

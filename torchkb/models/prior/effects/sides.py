"""What each side of a duel does not share with its neighbours."""

from dataclasses import dataclass

import torch
from torch.nn.functional import one_hot
from torch.special import gammaincc

from torchkb.models.data.observations import Observations
from torchkb.models.data.rows import Merger, row_keys
from torchkb.models.likelihoods.likelihood import Likelihood
from torchkb.models.prior.effect import Given
from torchkb.models.prior.effects.rows import SameSetting
from torchkb.models.prior.effects.runs import RunEffect
from torchkb.models.prior.terms import Term

_MISFIT = 0.01  # a p-value


@dataclass(frozen=True)
class SideEffect(RunEffect):
    """Scatter that is read as each setting's own, which a side brings to all of its games.

    A row of duels is a pair of settings, so a nugget cannot carry it from one rival to the next.

    Attributes:
        is_finite: Whether each setting has a strength of its own anyway. Only repeats and cycles
            of matches can then show scatter. The evidence alone would put a ladder, in which each
            setting beats the one before, down to the luck of each match.
    """

    is_finite: bool = False

    def build(self, given: Given) -> Term:
        return SameSetting(torch.as_tensor(self.nugget(given).setting), slice(None))

    def could_show(self, rows: Observations, likelihood: Likelihood) -> bool:
        return not self.is_finite or _misfit(rows, likelihood) < _MISFIT


def _misfit(rows: Observations, likelihood: Likelihood) -> float:
    """The p-value of Pearson's χ², under the strengths that fit the matches best."""
    sides = rows.points.sides
    assert sides is not None
    own, runs = likelihood.own_estimate(rows.statistics), likelihood.runs(rows.statistics)
    roots = likelihood.expected(own, 0 * own, rows.statistics).curvature.sqrt()
    players = one_hot(Merger(row_keys(sides.X)).slots).to(own)
    design, observed = roots.unsqueeze(-1) * torch.sub(*players.tensor_split(2, -2)), roots * own
    values, vectors = torch.linalg.eigh(design.mT @ design)
    is_identified = values > 1e-12 * values[-1]
    explained = ((observed @ design @ vectors).square() / values)[is_identified].sum()
    chi_square = (observed.square() + runs.chi_square).sum() - explained
    degrees = (1 + runs.degrees).sum() - is_identified.sum()
    return float(gammaincc(degrees / 2, chi_square.relu() / 2)) if degrees > 0 else 1.0

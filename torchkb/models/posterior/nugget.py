"""The posterior of what a setting does not share with its neighbours."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.data.observations import Observations
from torchkb.models.data.rows import row_keys
from torchkb.models.inference.sites import shrinkage
from torchkb.models.prior.terms import Nugget
from torchkb.numerics.broadcasting import broadcast_shapes


class Conditional(NamedTuple):
    """Given the smooth part h, the latent is N(share · (h + shift), variance). All are `b x q`."""

    keys: Tensor
    share: Tensor
    shift: Tensor
    variance: Tensor

    def marginals(self, m: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and variance, from those of the smooth part."""
        return self.share * (m + self.shift), self.variance.addcmul(self.share.square(), v)

    def covariance(self, smooth: Tensor, other: "Conditional") -> Tensor:
        """The latent's `b x q x p` covariance with `other` points, from the smooth part's."""
        same = self.keys.unsqueeze(-1) == other.keys.unsqueeze(-2)
        shared = self.share.unsqueeze(-1) * smooth * other.share.unsqueeze(-2)
        return shared + same * self.variance.unsqueeze(-1)


class NuggetPosterior:
    """The `Conditional` of every row, looked up by its setting.

    Args:
        rows: The observations, with solved sites.
        nugget: The prior variances of the rows' own effects.
        m: The latent's posterior mean at the rows as they were last solved, `batch x n`.
        bonus: A further variance at every setting that is not among the rows.
    """

    def __init__(
        self, rows: Observations, nugget: Nugget, m: Tensor, bonus: Tensor | float
    ) -> None:
        zeros = torch.zeros_like(rows.tau)
        setting = zeros + nugget.setting
        passing = shrinkage(rows.tau, zeros + nugget.noise)
        share = shrinkage(passing * rows.tau, setting)
        variance = share * setting
        if torch.is_tensor(nugget.disputed):
            # Scatter may be noise or a setting's effect. The two give different means, which adds
            # variance.
            variance = variance + (nugget.disputed * (rows.nu - rows.tau * m)).square()
        self._keys, order = row_keys(rows.X).sort(stable=True)
        self._tried = [c.gather(-1, order) for c in (share, setting * passing * rows.nu, variance)]
        zero = zeros.new_zeros(1)
        self._untried = zero + 1, zero, zero + nugget.untried + bonus

    def at(self, X: Tensor) -> Conditional:
        """For `batch x n x d` points."""
        keys = row_keys(X)
        batch = broadcast_shapes(self._keys.shape[:-1], keys.shape[:-1])
        known, keys = (part.expand(*batch, -1).contiguous() for part in (self._keys, keys))
        if not known.shape[-1]:
            zeros = X.new_zeros(keys.shape, dtype=torch.float64)
            return Conditional(keys, *(zeros + value for value in self._untried))
        slot = torch.searchsorted(known, keys).clamp(max=known.shape[-1] - 1)
        is_tried = known.gather(-1, slot) == keys
        columns = (
            torch.where(is_tried, tried.expand(*batch, -1).gather(-1, slot), untried)
            for tried, untried in zip(self._tried, self._untried, strict=True)
        )
        return Conditional(keys, *columns)

"""What a point does not share with its neighbours: its own effect, and the guard's variance."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.data import row_keys
from torchkb.models.sites import shrinkage


class Own(NamedTuple):
    """Given the smooth part h, the latent is N(share · (h + shift), variance). All are `b x q`."""

    keys: Tensor
    share: Tensor
    shift: Tensor
    variance: Tensor

    def marginals(self, m: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's, from the smooth part's."""
        return self.share * (m + self.shift), self.variance.addcmul(self.share.square(), v)

    def covariance(self, smooth: Tensor, other: "Own") -> Tensor:
        """The latent's `b x q x p` covariance with `other` points, from the smooth part's."""
        same = self.keys.unsqueeze(-1) == other.keys.unsqueeze(-2)
        shared = self.share.unsqueeze(-1) * smooth * other.share.unsqueeze(-2)
        return shared + same * self.variance.unsqueeze(-1)


class Tried:
    """The sites of `batch x n x d` points, looked up by point.

    `effect` is the variance of the effect per point, and `tail` what an untried point has more.
    """

    def __init__(
        self, X: Tensor, sites: Tensor, effect: Tensor | None, tail: Tensor | None
    ) -> None:
        self.keys, order = row_keys(X).sort(stable=True)
        self.sites = [site.gather(-1, order) for site in sites.tensor_split(2, -1)]
        self.effect, self.tail = sites.new_zeros(1) if effect is None else effect, tail

    def at(self, X: Tensor) -> Own:
        """For `batch x n x d` points."""
        keys = row_keys(X)
        batch = torch.broadcast_shapes(self.keys.shape[:-1], keys.shape[:-1])
        known, tau, nu, keys = (
            t.expand(*batch, -1).contiguous() for t in (self.keys, *self.sites, keys)
        )
        if known.shape[-1]:
            slot = torch.searchsorted(known, keys).clamp(max=known.shape[-1] - 1)
            tried = known.gather(-1, slot) == keys
            tau, nu = tau.gather(-1, slot) * tried, nu.gather(-1, slot) * tried
        else:
            tau = nu = tau.new_zeros(keys.shape)
            tried = tau > 0
        share = shrinkage(tau, self.effect)
        variance = share * self.effect
        variance = variance if self.tail is None else variance + self.tail * ~tried
        return Own(keys, share, self.effect * nu, variance)

"""Mixtures of normal distributions on the line, one for each of many points."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr

_HALVINGS = 24  # of the bracket around a quantile, before one step of Newton's method
_REACH, _NODES = 4.0, 33  # of the normal scores at which `draws` tabulates quantiles


class NormalMixture(NamedTuple):
    """Each field is `... x k`, for k components. The weights add up to 1."""

    weights: Tensor
    m: Tensor
    v: Tensor

    @classmethod
    def of(cls, components: list[tuple[Tensor, Tensor, Tensor]]) -> "NormalMixture":
        """From each component's weight, mean and variance, which all broadcast."""
        parts = torch.broadcast_tensors(*(part for component in components for part in component))
        return cls(*(torch.stack(parts[field::3], -1) for field in range(3)))

    def draws(self, scores: Tensor) -> Tensor:
        """Of n mixtures: `s x n` values, from as many standard normal scores.

        Correlated scores give a Gaussian copula, in which each point keeps its own mixture.
        """
        nodes = torch.linspace(-_REACH, _REACH, _NODES, dtype=scores.dtype, device=scores.device)
        table, places = self.quantiles(nodes).T, (scores + _REACH) / (nodes[1] - nodes[0])
        below = places.floor().clamp(0, _NODES - 2).long()
        return torch.lerp(table.gather(0, below), table.gather(0, below + 1), places - below)

    def above(self, x: Tensor) -> Tensor:
        """The probability of a value above `x` (`...`)."""
        return (self.weights * ndtr((self.m - x.unsqueeze(-1)) / self.v.sqrt())).sum(-1)

    def quantiles(self, z: Tensor, reach: float = math.inf) -> Tensor:
        """`... x j`: the quantiles at the probabilities Φ(z), for j values of z.

        Each component is winsorised at `reach` standard deviations, which is at least |z|.
        """
        weights, m, deviation = (p.unsqueeze(-2) for p in (self.weights, self.m, self.v.sqrt()))
        # An upper tail is mirrored into a lower one, where floating point has digits to spare.
        sign = torch.where(z > 0, -1.0, 1.0).to(m)
        m, z = m * sign.unsqueeze(-1), z * sign
        own = m + deviation * z.unsqueeze(-1)
        if own.shape[-1] == 1:
            return sign * own.squeeze(-1)

        def excess(x: Tensor) -> tuple[Tensor, Tensor]:
            scores = (x.unsqueeze(-1) - m) / deviation
            below = ndtr(scores) if reach == math.inf else _winsorised_cdf(scores, reach)
            return (weights * below).sum(-1) - ndtr(z), scores

        with torch.no_grad():
            # A mixture's quantile lies between those of its components.
            low, high = own.where(weights > 0, own[..., :1]).aminmax(dim=-1)
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                is_above = excess(middle)[0] > 0
                low, high = low.where(is_above, middle), middle.where(is_above, high)
        # This step also gives the quantile its gradient.
        error, scores = excess(middle := (low + high) / 2)
        density = (weights * (-scores.square() / 2).exp() / deviation).sum(-1) / math.tau**0.5
        found = middle - error / (density.detach() + 1e-100)
        return sign * (found.detach().clamp(low, high) + (found - found.detach()))


def _winsorised_cdf(scores: Tensor, reach: float) -> Tensor:
    return ndtr(scores).where(scores.abs() < reach, scores > 0)

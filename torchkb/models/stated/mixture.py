"""The posterior that statements read: several shapes of prior, and departures from them all.

The evidence says how well a shape fits where there are results. It cannot say that the shape holds
between or beyond them, nor at every one of them. So at each point the latent also has a chance of
departing from every shape. docs/model.md lists the kinds of departure.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.likelihoods.rate import Rate
from torchkb.models.posterior.process import PosteriorProcess
from torchkb.models.prior.effects.exceptions import DEPARTURE
from torchkb.models.prior.terms import JITTER
from torchkb.models.stated.tried import Tried
from torchkb.numerics.normal_mixture import NormalMixture

Component = tuple[Tensor, Tensor, Tensor]  # a weight, a mean and a variance, each `batch x q`

# With a monotone input, the Gaussian posterior understates the curve's uncertainty. So the
# components at neighbouring doses are moved outward by this share of the usual deviation.
_DOSE_SLACK = 0.75
_MAX_LEAP = 2.0  # past the last dose, in units of `DEPARTURE`
_ZERO_VARIANCE = 10 * JITTER  # a smaller variance counts as 0


class Doubts(NamedTuple):
    """What is needed to compute the departures from the shapes.

    Attributes:
        is_rough: `c`: 1 for each shape that is rough, and else 0.
        chances: `batch x n`: the chance that each tried setting is an exception.
        unpooled: The posterior in which every setting is an exception.
        usual_deviation: `batch x 1`: the fitted latent's typical standard deviation at the results.
        has_surprises: Whether an untried setting may be a surprise.
    """

    tried: Tried
    is_rough: Tensor
    chances: Tensor
    unpooled: PosteriorProcess
    usual_deviation: Tensor
    has_surprises: bool = True


@dataclass(frozen=True)
class Mixture:
    """A mixture of c `shapes`, with `batch x c` `weights`. The first shape is the fitted one."""

    shapes: Sequence[PosteriorProcess]
    weights: Tensor
    doubts: Doubts | None = None

    @property
    def fitted(self) -> PosteriorProcess:
        return self.shapes[0]

    @property
    def rate(self) -> Rate:
        return self.fitted.rate

    def at(self, X: Tensor) -> NormalMixture:
        """The latent's marginals (`batch x q x k`) at `batch x q x d` points."""
        if self.doubts is None:
            return NormalMixture.of(self._shape_components(X))
        components = self._with_departures(X, self.doubts)
        if self.doubts.tried.has_direction:
            components = [(weight / 2, m, v) for weight, m, v in components]
            components += self._at_doses(X, self.doubts, -1) + self._at_doses(X, self.doubts, 1)
        weights, m, v = NormalMixture.of(components)
        # A duel of a setting against itself has a known latent, so no departure applies.
        is_known = v[..., :1] < _ZERO_VARIANCE
        return NormalMixture(weights, *(part.where(~is_known, part[..., :1]) for part in (m, v)))

    def given(self, shape: int) -> "Mixture":
        """The posterior if that one of the shapes is the true one."""
        place = slice(shape, shape + 1)
        doubts = self.doubts and self.doubts._replace(is_rough=self.doubts.is_rough[place])
        return Mixture(self.shapes[place], torch.ones_like(self.weights[..., place]), doubts)

    def without_surprises(self) -> "Mixture":
        """The posterior with no surprises, and only the exceptions that are likelier than not."""
        if self.doubts is None:
            return self
        shown = self.doubts.chances * (self.doubts.chances > 0.5)
        return replace(self, doubts=self.doubts._replace(chances=shown, has_surprises=False))

    def steady(self) -> "Mixture":
        """The posterior without the creeping shape. Any drift of the fitted shape stays."""
        if self.doubts is None:
            return self
        weights = self.weights * self.doubts.is_rough
        weights[..., 0] = self.weights[..., 0] + 1e-300
        return replace(self, weights=weights / weights.sum(-1, keepdim=True))

    def correlation(self, X: Tensor) -> Tensor:
        """`q x q`: the latent's correlation at `q x d` points, in the mixture of the shapes."""
        means, covariances = map(torch.stack, zip(*(s.joint(X) for s in self.shapes), strict=True))
        offsets = means - self.weights @ means
        covariance = torch.tensordot(self.weights, covariances, 1)
        covariance = covariance + (self.weights * offsets.T) @ offsets
        scales = covariance.diagonal().rsqrt()
        return covariance * scales * scales.unsqueeze(-1)

    @property
    def _departure(self) -> float:
        return DEPARTURE * self.fitted.link.unit_variance**0.5

    def _shape_components(self, X: Tensor) -> list[Component]:
        pairs = zip(self.weights.split(1, -1), self.shapes, strict=True)
        return [(weight, *shape.marginals(X)) for weight, shape in pairs]

    def _averaged(self, components: list[Component]) -> tuple[Tensor, Tensor]:
        """The mean and the variance of a mixture."""
        weights, m, v = NormalMixture.of(components)
        mean = (weights * m).sum(-1)
        return mean, (weights * (v + (m - mean.unsqueeze(-1)).square())).sum(-1)

    def _at_doses(self, X: Tensor, doubts: Doubts, way: int) -> list[Component]:
        """Components for a curve that is flat as far as the next tried dose, up (1) or down (-1).

        They have a quarter of the weight. Between two doses a step may lie anywhere, and past the
        last dose the curve may stay flat or leap.
        """
        moved, beyond = doubts.tried.doses(X, way)
        leap = way * (_MAX_LEAP * self._departure * beyond + _DOSE_SLACK * doubts.usual_deviation)
        return [(weight / 4, m + leap, v) for weight, m, v in self._with_departures(moved, doubts)]

    def _with_departures(self, X: Tensor, doubts: Doubts) -> list[Component]:
        tried = doubts.tried
        X = tried.as_told(X)
        shapes = self._shape_components(X)
        if tried.columns == ():
            return shapes
        is_tried, places = tried.find(X)
        neighbours = tried.neighbours(X)
        m, v = self._averaged(shapes)

        # A tried setting may be an exception. Its rate then rests on its own trials.
        exception = doubts.chances.expand(*places.shape[:-1], -1).gather(-1, places) * is_tried
        # An untried setting may be a surprise. The odds rise with its isolation, and fall as more
        # isolated settings are tried. In a finite set they have a floor, however near a row lies.
        odds = neighbours.isolation / (1 + tried.total_isolation)
        odds = odds.maximum(tried.is_finite * tried.surprise)
        surprise = odds / (1 + odds) * (~is_tried & doubts.has_surprises)
        # Or an untried setting may have the same latent as a tried neighbour, as on a plateau. Half
        # of the rough shape's weight is added to the chance of that.
        roughness = (self.weights * doubts.is_rough).sum(-1, keepdim=True)
        level = (1 - surprise) * (tried.surprise + roughness / 2) * ~is_tried

        spread = torch.full_like(v, self._departure**2)
        departures = [
            (exception, *doubts.unpooled.marginals(X)),
            (surprise / 2, m, v + spread),
            (surprise / 2, torch.zeros_like(m), spread),
        ]
        sides = zip(neighbours.points.unbind(-3), neighbours.shares.unbind(-2), strict=True)
        for points, share in sides:
            departures.append((level * share, *self._averaged(self._shape_components(points))))
        rest = 1 - exception - surprise - level
        return [(rest * weight, m, v) for weight, m, v in shapes] + departures

"""What one setting of a finite set does not share with its neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input
from torchkb.models.data.points import Points
from torchkb.models.data.rows import key_signs, row_keys
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import Nugget, PointMap, Term


@dataclass(frozen=True)
class RowEffect(Effect):
    """An independent effect at each distinct setting.

    Attributes:
        columns: How many columns hold the setting, if those of a context follow.
    """

    size: Hyperprior = LogNormal(0.2, 0.9)
    columns: int | None = None

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"rows": self.size}

    def build(self, given: Given) -> Term | Nugget:
        variance = given["rows"].square().squeeze(-1)
        if self.columns is None and not given.observations.covariates:
            return Nugget(untried=variance, setting=variance)
        # One setting has a row for each context or time, and they share its effect.
        return SameSetting(variance, slice(self.columns))


@dataclass(frozen=True, eq=False)
class SameSetting(Term):
    """A covariance of `size` (`batch x 1`) between points whose `columns` are equal, and else 0."""

    size: Tensor
    columns: slice | list[int]

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        theirs, sizes = self._keys(Z).unsqueeze(-2), self.variance(Z).unsqueeze(-2).to(dtype)
        return lambda points: sizes * (points.derived(self._keys).unsqueeze(-1) == theirs)

    def variance(self, points: Points) -> Tensor:
        return self.size * torch.ones_like(points.X[..., 0])

    def random_features(self, count: int, width: int) -> PointMap:
        salts = torch.randint(2**62, (count // 4,))

        def features(points: Points) -> Tensor:
            signs = key_signs(self._keys(points), salts.to(points.X.device))
            return self.variance(points).sqrt().unsqueeze(-1) * signs

        return features

    def _keys(self, points: Points) -> Tensor:
        return row_keys(points.X[..., self.columns])

"""What a day or a plate does to all of its results."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input
from torchkb.models.data.points import Points
from torchkb.models.data.rows import key_signs, row_keys
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import PointMap, Term


@dataclass(frozen=True)
class BatchEffect(Effect):
    """An independent shift of each batch. A prediction is in no batch, so it has none."""

    size: Hyperprior = LogNormal(0.2, 1.0)
    covariate = "batch"

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"batches": self.size}

    def build(self, given: Given) -> Term:
        return SameBatch(given["batches"].square())

    def in_a_prediction(self, observed: Tensor) -> Tensor:
        return observed.new_full((*observed.shape[:-1], 1), torch.nan)


@dataclass(frozen=True, eq=False)
class SameBatch(Term):
    """A covariance of `size` (`batch x 1 x 1`) within a batch. NaN stands for no batch."""

    size: Tensor

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        theirs, size = _batches(Z).mT, self.size.to(dtype)
        return lambda points: size * (_batches(points) == theirs)

    def variance(self, points: Points) -> Tensor:
        return (self.size * _batches(points).isfinite()).squeeze(-1)

    def random_features(self, count: int, width: int) -> PointMap:
        salts = torch.randint(2**62, (count // 4,), device=self.size.device)

        def features(points: Points) -> Tensor:
            signs = key_signs(row_keys(_batches(points)), salts)
            return self.variance(points).sqrt().unsqueeze(-1) * signs

        return features


def _batches(points: Points) -> Tensor:
    return points.covariates["batch"].unsqueeze(-1)

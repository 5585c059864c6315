"""The latent's prior at given hyperparameters: a sum of terms, in float64."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchkb.models.data.points import Points
from torchkb.numerics.broadcasting import broadcast_shapes

#: Added to every prior variance. It caps the effective trials at one point near 10^8.
JITTER = 1e-8

#: From `batch x n` points to a `batch x n x k` matrix.
PointMap = Callable[[Points], Tensor]


class Term(ABC):
    """A zero-mean Gaussian process."""

    @abstractmethod
    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        """The function from n points to their `batch x n x m` covariance with `Z`."""

    @abstractmethod
    def variance(self, points: Points) -> Tensor:
        """`batch x n`."""

    def random_features(self, count: int, width: int) -> PointMap:
        """About `count` features of `width` columns, whose inner products estimate the kernel."""
        raise NotImplementedError(f"{type(self).__name__} has no random features.")


@dataclass(frozen=True, eq=False)
class Basis(Term):
    """k `functions` with independent coefficients, whose `variances` are `batch x 1 x k`.

    Attributes:
        mean: The mean (`batch x n`) that it brings, if any.
        settled: Whether the data determine its size, so the prior's uncertain scale leaves it out.
        shapes: `k`, if the coefficients are Gamma-distributed. The term is then the Gaussian with
            their means and variances, until `nonnegative.py` puts a closer one in its place.
    """

    functions: PointMap
    variances: Tensor
    mean: Callable[[Points], Tensor] | None = None
    settled: bool = False
    shapes: Tensor | None = None

    @classmethod
    def gamma(cls, functions: PointMap, shapes: Tensor, scales: Tensor) -> "Basis":
        """With Gamma coefficients, whose `scales` are `batch x 1 x k`."""
        return cls(functions, shapes * scales.square(), shapes=shapes).with_means(shapes * scales)

    def with_means(self, means: Tensor) -> "Basis":
        """With these `batch x 1 x k` means of its coefficients."""
        return replace(self, mean=lambda at: (at.derived(self.functions) @ means.mT).squeeze(-1))

    @classmethod
    def joined(cls, parts: Sequence["Basis"]) -> "Basis":
        """Their sum, which takes one matrix product in place of one each. It has no mean."""

        def functions(points: Points) -> Tensor:
            return _side_by_side([part.functions(points) for part in parts])

        return cls(functions, _side_by_side([part.variances for part in parts]))

    def coefficients(self, Z: Points) -> Tensor:
        """`batch x k x m`: the functions times this are the covariance with `Z`."""
        return (Z.derived(self.functions) * self.variances).mT

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        right = self.coefficients(Z).to(dtype)
        return lambda points: points.derived(self.functions).to(dtype) @ right

    def variance(self, points: Points) -> Tensor:
        return (points.derived(self.functions).square() @ self.variances.mT).squeeze(-1)

    def random_features(self, count: int, width: int) -> PointMap:
        return lambda points: points.derived(self.functions) * self.variances.sqrt()


class Nugget(NamedTuple):
    """Variance that is independent between rows. Fields broadcast to `batch x n`.

    Attributes:
        untried: The variance of the effect of a setting that is not among the rows, `batch x 1`.
        setting: The variance of the effect of each row's setting, which counts in a prediction.
        noise: The variance of what moved a row's results but is no part of its setting's rate.
        disputed: A variance that may be either noise or a setting's effect, times √(w (1 − w)),
            where w is the probability that it is noise.
        log_likelihood: `batch`: the evidence of the repeats within rows.
    """

    untried: Tensor | float = 0.0
    setting: Tensor | float = 0.0
    noise: Tensor | float = 0.0
    disputed: Tensor | float = 0.0
    log_likelihood: Tensor | float = 0.0


class Loading(NamedTuple):
    """A `factor` (`batch x n`) on the mean and on every term, at each point."""

    factor: PointMap


Part = Term | Nugget | Loading


class Prior:
    """The sum of `parts`, and of a further `mean`.

    Attributes:
        nugget: The sum of the parts that are nuggets, or None.
        settled: The terms whose size the data settle.
        nonnegative: The terms whose coefficients cannot be negative.
        row_variance: The nugget's total variance at each row, `batch x n`, or None.
    """

    def __init__(
        self, parts: Sequence[Part], mean: Callable[[Points], Tensor] | None = None
    ) -> None:
        bases = [part for part in parts if isinstance(part, Basis)]
        self._means = [mean] if mean else [basis.mean for basis in bases if basis.mean]
        self._parts, self._loadings = parts, [part for part in parts if isinstance(part, Loading)]
        self._factors = [loading.factor for loading in self._loadings]
        self.settled = [basis for basis in bases if basis.settled]
        self.nonnegative = [basis for basis in bases if basis.shapes is not None]
        self._basis = Basis.joined(bases) if bases else None
        self._dense = [p for p in parts if isinstance(p, Term) and not isinstance(p, Basis)]
        self._terms: list[Term] = [*self._dense, *([self._basis] if self._basis else [])]
        nuggets = [part for part in parts if isinstance(part, Nugget)]
        self.nugget = Nugget(*map(sum, zip(*nuggets, strict=True))) if nuggets else None
        self.row_variance: Any = self.nugget and self.nugget.setting + self.nugget.noise

    def with_only(self, *terms: Term) -> "Prior":
        """The prior with only these terms, under the same loadings."""
        return Prior([*terms, *self._loadings])

    def replacing(self, old: Part, *new: Part) -> "Prior":
        """The prior with the `new` parts in place of `old`."""
        return Prior([*(part for part in self._parts if part is not old), *new])

    def mean(self, points: Points) -> Tensor:
        """`batch x n`."""
        if not self._means:
            return points.X.new_zeros(points.X.shape[:-1])
        if points.sides is not None:
            return _difference(self.mean(points.sides), -1)
        mean = reduce(torch.add, (mean(points) for mean in self._means))
        return reduce(torch.mul, map(points.derived, self._factors), mean)

    def variance(self, points: Points) -> Tensor:
        """`batch x n`, without the nugget."""
        if points.sides is not None:
            halves = slice(len(points)), slice(len(points), None)
            first, second = (points.sides.span(half).mapped(_each_alone) for half in halves)
            shared = self.against(second)(first)[..., 0, 0].movedim(0, -1)
            return (torch.add(*self.variance(points.sides).tensor_split(2, -1)) - 2 * shared).relu()
        variance = reduce(torch.add, (term.variance(points) for term in self._terms))
        return reduce(torch.mul, (points.derived(f).square() for f in self._factors), variance)

    def against(self, Z: Points) -> PointMap:
        """The function from n points to their `batch x n x m` covariance with `Z`."""
        if Z.sides is not None:
            with_sides = self.against(Z.sides)
            return lambda points: _difference(with_sides(points), -1)
        blocks = [term.against(Z) for term in self._terms]

        def covariance(points: Points) -> Tensor:
            total = _total([block(points) for block in blocks])
            return self._loaded(points, self._loaded(Z, total.mT).mT) if self._factors else total

        return _also_of_duels(covariance)

    def product(self, Z: Points, columns: Tensor, dtype: torch.dtype) -> PointMap:
        """The function to `against(Z)` · `columns`, with its largest products in `dtype`."""
        if Z.sides is not None:
            return self.product(Z.sides, torch.cat([columns, -columns], -2), dtype)
        blocks, columns = [term.against(Z, dtype) for term in self._dense], self._loaded(Z, columns)
        bases = [] if self._basis is None else [self._basis]
        thin = [(basis.functions, (basis.coefficients(Z) @ columns).to(dtype)) for basis in bases]
        columns = columns.to(dtype)

        def product(points: Points) -> Tensor:
            parts = [_total([block(points) for block in blocks]) @ columns] if blocks else []
            parts += [points.derived(functions).to(dtype) @ right for functions, right in thin]
            return self._loaded(points, _total(parts))

        return _also_of_duels(product)

    def random_features(self, count: int, width: int) -> PointMap:
        """Features whose inner products estimate the covariance. It uses torch's generator."""
        maps = [term.random_features(count, width) for term in self._terms]
        return _also_of_duels(lambda at: self._loaded(at, _side_by_side([f(at) for f in maps])))

    def _loaded(self, points: Points, rows: Tensor) -> Tensor:
        """`batch x n x k` rows, each times its point's loading."""
        for factor in self._factors:
            rows = rows * points.derived(factor).unsqueeze(-1).to(rows.dtype)
        return rows


def _also_of_duels(linear: PointMap) -> PointMap:
    """A linear function of the latent, which at a duel is the difference between its sides."""
    return lambda points: (
        _difference(linear(points.sides), -2) if points.sides is not None else linear(points)
    )


def _difference(of_sides: Tensor, axis: int) -> Tensor:
    return torch.sub(*of_sides.tensor_split(2, axis))


def _each_alone(columns: Tensor) -> Tensor:
    """From `batch x n x k` to `n x batch x 1 x k`."""
    return columns.movedim(-2, 0).unsqueeze(-2)


def _total(blocks: list[Tensor]) -> Tensor:
    """The sum of `blocks`. The first addition makes a new tensor, so the rest can be in place."""
    total = blocks[0] if len(blocks) == 1 else blocks[0] + blocks[1]
    for block in blocks[2:]:
        total = total.add_(block) if block.dim() <= total.dim() else total + block
    return total


def _side_by_side(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    shapes = {part.shape[:-1] for part in parts}
    if len(shapes) > 1:
        shape = broadcast_shapes(*shapes)
        parts = [part.expand(*shape, -1) for part in parts]
    return torch.cat(parts, -1)

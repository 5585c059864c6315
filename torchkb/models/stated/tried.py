"""The settings that have results, and where another setting lies among them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchkb.models.data.layout import Number
from torchkb.models.data.points import Points
from torchkb.models.data.rows import Merger, rounded_keys, sample_rows, take_rows
from torchkb.models.posterior.process import SparseProcess
from torchkb.models.prior.effects.rows import RowEffect
from torchkb.models.prior.effects_kernel import EffectsKernel
from torchkb.numerics.broadcasting import broadcast_shapes

_MAX_NEIGHBOURS = 1024  # a sample of the tried settings, weighted by their trials
_ISOLATION_DISTANCE = 0.15  # as a share of the ranges; isolation reaches 1 here
_FEW_COLUMNS = 32
_ROUNDING = 1e-9  # as a share of a range; a smaller difference is ignored


class Neighbours(NamedTuple):
    """Of `batch x q` points: the nearest tried setting, and the nearest on the other side.

    Attributes:
        points: `batch x 2 x q x d`: each point with its neighbours' numbers.
        shares: `batch x 2 x q`: the chance that one step, placed at random between the neighbours,
            leaves the point on the side of each.
        isolation: `batch x q`, from 0 at a tried setting to 1 far from all.
    """

    points: Tensor
    shares: Tensor
    isolation: Tensor


class Tried:
    """The tried settings of a `process`, in its first `width` columns.

    Points are `batch x q x width`. Monotone inputs do not count in telling settings apart, so that
    no departure can violate their direction.

    Attributes:
        X: The n settings, `batch x n x width`. `trials` is `batch x n`.
        columns: The columns that tell settings apart, or None for all of the model's.
        is_finite: Whether the settings belong to a set that could be listed.
        surprise: `batch x 1`: the chance that one more setting is unlike all n, by Laplace's rule
            of succession.
        total_isolation: `batch x 1`: the sum of each one's isolation from the others.
    """

    @torch.no_grad()
    def __init__(self, process: SparseProcess, effects: EffectsKernel, width: int) -> None:
        X, _, trials = process.rows.results()
        self._transform, self._missing = process.transform, X.shape[-1] - width
        self._layout = layout = effects.layout_on(X.device)
        self._stretch = effects.given(process.rows).shares.sqrt() * (layout.main_lengths > 0)
        self.is_finite = effects.specification.effect(RowEffect) is not None

        # An input transform may change the number of columns, but then all are plain numbers.
        inputs = layout.coordinates[: len(layout.peaks) - self._missing]
        directions = [one.direction if isinstance(one, Number) else 0 for one in inputs]
        free = tuple(column for column, direction in enumerate(directions) if not direction)
        self.columns = None if len(free) == len(layout.peaks) else free
        moves = [isinstance(one, Number) and not one.direction for one in inputs]
        self._is_free_number = X.new_tensor([True] if all(moves) else moves).bool()
        self._doses = {
            column: (direction, X[..., column].double())
            for column, direction in enumerate(directions)
            if direction
        }
        self.has_direction = bool(self._doses)

        merger = Merger(keys := self.keys(X := X.detach()[..., :width]))
        self.X, self.trials = take_rows(X, merger.kept), merger.sum(trials)
        keys = keys.gather(-1, merger.kept)
        self._keys, self._order = keys.where(self.trials > 0, 0).sort()
        count = (self.trials > 0).sum(-1, keepdim=True).double()
        self.surprise = 1 / (count + 2)

        sample = sample_rows(keys, self.trials, _MAX_NEIGHBOURS)
        self._sample, is_tried = take_rows(self.X, sample), self.trials.gather(-1, sample) > 0
        self._coordinates = self._in_coordinates(self._sample)
        # Ties in distance go to the lowest mean, so that the settings' order makes no difference.
        means = process.marginals(take_rows(take_rows(process.train_X, merger.kept), sample))[0]
        self._tie_breakers = (_ROUNDING * means.sigmoid()).where(is_tried, torch.inf).unsqueeze(-2)
        apart = self._distances(self._coordinates)
        apart.diagonal(dim1=-2, dim2=-1).fill_(torch.inf)
        isolations = _isolation(apart.amin(-1)) * is_tried
        settings_per_sampled = (count / _MAX_NEIGHBOURS).clamp(min=1)
        self.total_isolation = isolations.sum(-1, keepdim=True) * settings_per_sampled

    def keys(self, X: Tensor) -> Tensor:
        """A hash (`batch x q`) of each point's setting. `X` may have all of the model's columns."""
        return rounded_keys(X if self.columns is None else X[..., [*self.columns]])

    def find(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each point's setting was tried, and if so its place among the n."""
        keys = self.keys(X)
        known, order, keys = _with_one_batch(self._keys, self._order, keys)
        slots = torch.searchsorted(known, keys).clamp(max=known.shape[-1] - 1)
        return known.gather(-1, slots) == keys, order.gather(-1, slots)

    def as_told(self, X: Tensor) -> Tensor:
        """The points, each snapped to a tried setting if only rounding separates them."""
        is_tried, places = self.find(X)
        told = _rows(self.X, places).to(X)
        is_same = is_tried.unsqueeze(-1) & ((told - X).abs() < _ROUNDING)
        return torch.where(is_same, told + (X - X.detach()), X)

    def neighbours(self, X: Tensor) -> Neighbours:
        with torch.no_grad():
            here = self._in_coordinates(X)
            distances = self._distances(here)
            near, nearest = distances.min(-1)
            toward = _rows(self._coordinates, nearest) - here
            along = toward @ self._coordinates.mT - (toward * here).sum(-1, keepdim=True)
            far, opposite = distances.where(along < -(_ROUNDING**2), torch.inf).min(-1)
            opposite = opposite.where(far.isfinite(), nearest)
            share = (near / (near + far)).nan_to_num(0)
        theirs = torch.stack([_rows(self._sample, nearest), _rows(self._sample, opposite)], -3)
        points = theirs.to(X).where(self._is_free_number, X.unsqueeze(-3))
        return Neighbours(points, torch.stack([1 - share, share], -2), _isolation(near))

    def isolation(self, X: Tensor, pending: Tensor) -> Tensor:
        """The isolation (`q`) of `q x d` points from the tried and `p x d` pending settings."""
        here = self._in_coordinates(X)
        waiting = torch.cdist(here, self._in_coordinates(pending))
        return _isolation(torch.cat([self._distances(here), waiting], -1).amin(-1))

    def doses(self, X: Tensor, way: int) -> tuple[Tensor, Tensor]:
        """The points with each monotone input moved to the next tried value, up (1) or down (-1).

        An input beyond the last tried value moves back to that value. The second result
        (`batch x q`) says how far beyond it was, from 0 to 1.
        """
        batch = broadcast_shapes(X.shape[:-2], self.X.shape[:-2])
        X = X.expand(*batch, -1, -1)
        moved, beyond = X.clone(), torch.zeros_like(X[..., 0])
        for column, (direction, values) in self._doses.items():
            doses, x = (way * direction * values).sort().values, way * direction * X[..., column]
            doses, x = _with_one_batch(doses, x)
            places = torch.searchsorted(doses, x - _ROUNDING)
            dose = doses.gather(-1, places.clamp(max=doses.shape[-1] - 1))
            moved[..., column], beyond = way * direction * dose, beyond.maximum(x - dose)
        return moved, (beyond / _ISOLATION_DISTANCE).clamp(max=1)

    def _in_coordinates(self, X: Tensor) -> Tensor:
        """Coordinates whose distances are root mean squares over inputs, weighted by relevance."""
        inputs = self._transform(pad(X, (0, self._missing)))
        return self._layout.unit(Points(inputs)) * self._stretch

    def _distances(self, coordinates: Tensor) -> Tensor:
        # A product of matrices rounds small distances, but it is far quicker with many columns.
        is_wide = coordinates.shape[-1] > _FEW_COLUMNS
        mode = "use_mm_for_euclid_dist" if is_wide else "donot_use_mm_for_euclid_dist"
        return torch.cdist(coordinates, self._coordinates, compute_mode=mode) + self._tie_breakers


def _isolation(distance: Tensor) -> Tensor:
    return (distance / _ISOLATION_DISTANCE).square().clamp(max=1)


def _with_one_batch(*tensors: Tensor) -> list[Tensor]:
    batch = broadcast_shapes(*(tensor.shape[:-1] for tensor in tensors))
    return [tensor.expand(*batch, -1).contiguous() for tensor in tensors]


def _rows(X: Tensor, places: Tensor) -> Tensor:
    return take_rows(X.expand(*places.shape[:-1], -1, -1), places)

"""What each input of a model is, and which columns of the unit cube hold it."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from torchkb.models.data.activity import Activity, Condition
from torchkb.models.data.points import Points

# How far apart two levels of a category are, where a number's whole range is 1. They are nearer in
# interactions, since a level mostly has the same effect whatever the other inputs are.
_APART_ALONE, _APART_IN_INTERACTIONS = 0.55, 0.17
_TAIL = 0.25  # of a window's width: farther outside it, distances count by their logarithm
_RADIUS = 0.25  # of a periodic number's circle, where another number's whole range is 1


@dataclass(frozen=True)
class Number:
    """An ordered input, in one column.

    Attributes:
        dome: 1 if the rate is expected to peak at `centre`, −1 for a trough, and 0 for neither.
        centre: As a share of the range.
        low: The column's value at the low end of the range, and `high` at the other.
        direction: 1 if the rate never falls as it grows, −1 if it never rises, and else 0. With a
            direction it has no part in the effects of other numbers, which may go either way.
        periodic: Whether the column's values repeat after 1. It then has a dome only in a window.
        when: It has an effect only where all of these hold.
    """

    dome: float = 1.0
    centre: float = 0.5
    low: float = 0.0
    high: float = 1.0
    direction: int = 0
    periodic: bool = False
    when: tuple[Condition, ...] = ()
    width = 1

    @classmethod
    def seeking(cls, maximize: bool | None) -> "Number":
        """Where the highest rate is sought, or the lowest, or with None neither."""
        return cls(dome=0 if maximize is None else 1 if maximize else -1)


@dataclass(frozen=True)
class Category:
    """An unordered input: one column of 0s and 1s for two levels, and one for each of more.

    Attributes:
        observed: Whether it is a context, such as a question or a subject, and not chosen.
        when: As for a `Number`.
    """

    levels: int
    observed: bool = False
    when: tuple[Condition, ...] = ()

    @property
    def width(self) -> int:
        return self.levels if self.levels > 2 else 1


Input = Number | Category


def column_ranges(inputs: Sequence[Input]) -> list[slice]:
    """Each input's columns."""
    columns, start = [], 0
    for one in inputs:
        columns.append(slice(start, start := start + one.width))
    return columns


class Layout:
    """Some inputs in d columns, and the k coordinates that effects read, as float64 tensors.

    Each column is a coordinate. A periodic number lies on a circle, and the second coordinate of
    that comes after all the columns. An inactive input is at its centre, and adds no effect.

    Attributes:
        coordinates: Each coordinate's input. `owners` has its place.
        numbers: The columns that hold a `Number`. `domes` has an entry for each of these.
        main_lengths: The squared length of a unit step in each coordinate, in a main effect. It is
            0 for an observed category, whose main effect is a random intercept.
        lengths: The same in an interaction.
        count: How many inputs vary, and are active at an average point.
        peaks: Each column's dome, which is 0 for a category.
        is_periodic: For each column.
        without_window: The same inputs in the whole box.
        whole: The window that is the whole box. A window's rows are its low ends, its centres and
            its high ends, as shares of the ranges. A periodic number's may reach past 0 or 1.
    """

    def __init__(self, inputs: tuple[Input, ...], device: torch.device) -> None:
        def tensor(values: Sequence[float]) -> Tensor:
            return torch.tensor(values, dtype=torch.float64, device=device)

        self.inputs = inputs
        shares = (math.prod(c.share for c in one.when) for one in inputs if _length(one, 1) > 0)
        self.count = max(1, sum(shares))
        owners = [i for i, one in enumerate(inputs) for _ in range(one.width)]
        columns = [inputs[i] for i in owners]
        numbers = {i: one for i, one in enumerate(columns) if isinstance(one, Number)}
        angles = [i for i, one in numbers.items() if one.periodic]
        self.coordinates = coordinates = columns + [columns[i] for i in angles]
        self.owners = tensor(owners + [owners[i] for i in angles]).long()
        self.lengths = tensor([_length(one, _APART_IN_INTERACTIONS) for one in coordinates])
        self.main_lengths = tensor([_main_length(one) for one in coordinates])
        self.numbers = (
            slice(None) if len(numbers) == len(coordinates) else tensor([*numbers]).long()
        )
        self.domes = tensor([one.dome for one in numbers.values()])
        self.peaks = tensor([one.dome if isinstance(one, Number) else 0 for one in columns])
        self.is_periodic = tensor([i in angles for i in range(len(columns))]).bool()
        self._angles = tensor(angles).long() if angles else None
        conditions = [one.when for one in coordinates]
        self._activity = Activity(conditions, device) if any(conditions) else None
        centres = tensor([_centre(one) for one in columns])
        self._centres = self._with_second_coordinates(centres)
        self.whole = torch.stack([0 * centres, centres, 1 + 0 * centres])
        self.without_window = self
        self._window: tuple[Tensor, Tensor] | None = None
        ends = [(one.low, one.high) if isinstance(one, Number) else (0, 1) for one in columns]
        self._ends = None if set(ends) <= {(0, 1)} else tensor(ends).T  # type: ignore[arg-type]

    def within(self, window: Tensor) -> "Layout":
        """With a `batch x 3 x d` window in place of the ranges."""
        (low, centre, high), layout = window.split(1, -2), copy(self)
        centres = self._with_second_coordinates((centre - low) / (high - low))
        layout._window, layout._centres = (low, high - low), centres  # noqa: SLF001
        return layout

    @property
    def widths(self) -> Tensor | float:
        """The window's in each coordinate, as shares of the ranges."""
        return 1.0 if self._window is None else self._with_second_coordinates(self._window[1])

    def bounds(self, window: Tensor) -> Tensor:
        """A `3 x d` window as `2 x d` bounds on the columns, which are slack at a range's end."""
        low, _, high = window
        # Beyond a range's end lie only the margins of its last step, or the rest of a circle.
        is_arc = self.is_periodic & (high - low < 1)
        ends = low.where(is_arc | (low > 0), -1), high.where(is_arc | (high < 1), 2)
        return self.unscaled(torch.stack(ends))

    def scaled(self, points: Points) -> Tensor:
        """`batch x n x d`, where each number's range runs from 0 to 1."""
        X = points.X if self._angles is None else (points.X % 1).where(self.is_periodic, points.X)
        if self._ends is None:
            return X
        low, high = self._ends
        return (X - low) / (high - low)

    def unscaled(self, shares: Tensor) -> Tensor:
        """The inverse of `scaled`."""
        return shares if self._ends is None else torch.lerp(self._ends[0], self._ends[1], shares)

    def active(self, points: Points) -> Tensor:
        """`batch x n x d` bools: whether each column's input is active."""
        if self._activity is None:
            return torch.ones_like(points.X, dtype=torch.bool)
        return points.derived(self._is_active)[..., : len(self.peaks)]

    def offsets(self, shares: Tensor, origin: Tensor) -> Tensor:
        """`shares` less `origin`, both `… x d`, and by the shorter way round a circle."""
        offsets = shares - origin
        return offsets if self._angles is None else offsets - offsets.round() * self.is_periodic

    def average(self, weights: Tensor, columns: Tensor) -> Tensor:
        """Of `batch x n x d` columns with `batch x 1 x n` weights; on a circle, their direction."""
        mean = weights @ columns
        if self._angles is None:
            return mean
        phases = math.tau * columns
        direction = torch.atan2(weights @ phases.sin(), weights @ phases.cos()) / math.tau % 1
        return direction.where(self.is_periodic, mean)

    def unit(self, points: Points) -> Tensor:
        """`batch x n x k`, where the window runs from 0 to 1."""
        return self._in_window(points, points.derived(self.scaled))

    def inside(self, points: Points) -> Tensor:
        """`unit` for polynomial terms, which level off beyond the ranges.

        Beyond the window they grow slowly, so that far results say little about what is in it.
        """
        unit = self._in_window(points, points.derived(self.scaled).clamp(0, 1))
        if self._window is None:
            return unit
        edge = unit.clamp(0, 1)
        return edge + _TAIL * ((unit - edge) / _TAIL).asinh()

    def centred(self, points: Points) -> Tensor:
        """u, which is `inside` less each coordinate's centre."""
        return points.derived(self.inside) - self._centres

    def parabolas(self, points: Points) -> Tensor:
        """q = ⅓ − 4u² for each number. Around a centre of ½ it averages 0 over the range."""
        u = points.derived(self.centred)
        if self._angles is None:
            squares = u[..., self.numbers].square()
        else:
            first, second = u.square().tensor_split([len(self.peaks)], -1)
            squares = first.index_add(-1, self._angles, second)[..., self.numbers]
        return self._where_curved(points, torch.rsub(squares, 1 / 3, alpha=4))

    def cosines(self, points: Points, half_periods: int) -> Tensor:
        """For each number, a cosine with so many half periods in the window."""
        numbers = points.derived(self.inside)[..., self.numbers]
        return self._where_curved(points, (half_periods * math.pi * numbers).cos())

    def _is_active(self, points: Points) -> Tensor:
        assert self._activity
        return self._activity(points.derived(self.scaled))

    def _in_window(self, points: Points, shares: Tensor) -> Tensor:
        """The coordinates of points whose columns are these shares of the ranges."""
        unit = shares if self._window is None else (shares - self._window[0]) / self._window[1]
        if self._angles is not None:
            unit = self._on_circles(unit, self._angles)
        if self._activity is None:
            return unit
        return unit.where(points.derived(self._is_active), self._centres)

    def _on_circles(self, unit: Tensor, angles: Tensor) -> Tensor:
        """A whole circle lies around the centre. In a window it passes through the centre."""
        widths = unit.new_ones(()) if self._window is None else self._window[1][..., angles]
        phases, is_arc = math.tau * widths * (unit[..., angles] - 0.5), widths < 1
        radii = (1 / (math.tau * widths)).where(is_arc, _RADIUS)
        along, across = 0.5 + radii * phases.sin(), 0.5 + radii * (is_arc.to(unit) - phases.cos())
        return torch.cat([unit.index_copy(-1, angles, along), across], -1)

    def _where_curved(self, points: Points, curves: Tensor) -> Tensor:
        """Each number's curve; but 0 if it is inactive, or a whole circle, which has no middle."""
        if self._angles is not None:
            is_whole = self.is_periodic & (self._window is None or self._window[1] >= 1)
            curves = curves.masked_fill(is_whole[..., self.numbers], 0)
        return curves if self._activity is None else curves * self.active(points)[..., self.numbers]

    def _with_second_coordinates(self, columns: Tensor) -> Tensor:
        if self._angles is None:
            return columns
        return torch.cat([columns, columns[..., self._angles]], -1)


@lru_cache(maxsize=64)
def layout_of(inputs: tuple[Input, ...], device: torch.device) -> Layout:
    """Layouts are shared, since a loop needs one at every round."""
    with torch.inference_mode(False):
        return Layout(inputs, device)


def _centre(one: Input) -> float:
    """A category's is the mean of its levels, so that their order does not matter."""
    return one.centre if isinstance(one, Number) else 1 / max(2, one.levels)


def _main_length(one: Input) -> float:
    return 0.0 if isinstance(one, Category) and one.observed else _length(one, _APART_ALONE)


def _length(one: Input, apart: float) -> float:
    if isinstance(one, Number):
        return 0.0 if one.direction else 1.0
    columns_that_change = min(one.levels - 1, 2)
    return apart**2 / columns_that_change if columns_that_change else 0.0

"""The part of a space that meets its linear constraints, and projection onto it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from torchkb.acquisition.search.region import EmptyRegion
from torchkb.domains.constraints import Linear
from torchkb.domains.parameters import Choice, Parameter, is_periodic

_SWEEPS, _NEWTON_STEPS = 12, 6
# Both are relative to the largest magnitude that a constraint's sum can have. Projection moves a
# point inside by the margin, so that an inequality still holds exactly after float rounding.
_MARGIN, _TOLERANCE = 1e-14, 1e-13


class Polytope:
    """Methods take `n x d` points of the unit cube, and compute in the parameters' own units.

    Args:
        constraints: On some of the `parameters`, whose values stay within `limits`.
        columns: Each parameter's place in a point.
        corner: A point (`1 x d`) that supplies the unconstrained columns of `member`.
    """

    def __init__(
        self,
        constraints: Sequence[Linear],
        parameters: Mapping[str, Parameter],
        limits: Mapping[str, Parameter],
        columns: Mapping[str, int],
        corner: np.ndarray,
    ) -> None:
        names = [name for name in parameters if any(name in c.weights for c in constraints)]
        for name in names:
            if isinstance(parameters[name], Choice):
                raise ValueError(
                    f"A Linear constraint takes Real and Integer parameters, and {name!r} is a "
                    "Choice. State the rule with allowed=."
                )
            if is_periodic(parameters[name]) or parameters[name].when:
                reason = "may be absent" if parameters[name].when else "is periodic"
                raise ValueError(
                    f"A Linear constraint cannot take {name!r}, which {reason} and so has no "
                    "definite sum with others. State the rule with allowed=."
                )
        self._ranges: list[Any] = [parameters[name] for name in names]
        self._columns = [columns[name] for name in names]
        self._low, self._high = np.array([_ends(limits[name]) for name in names], dtype=float).T
        self._steps = np.array([getattr(limits[name], "step", None) or 0 for name in names], float)
        self._weights = np.array([[c.weights.get(name, 0) for name in names] for c in constraints])
        self._lower, self._upper = np.array([c.ends for c in constraints]).T
        self._size = abs(self._weights) @ np.maximum(abs(self._low), abs(self._high))
        # The unknowns are how far each value is above its low end, in steps if it has them.
        units, at_low = np.where(self._steps, self._steps, 1), self._weights @ self._low
        lengths = (self._high - self._low) / units
        found = milp(
            np.zeros(len(names)),
            constraints=LinearConstraint(
                self._weights * units, self._lower - at_low, self._upper - at_low
            ),
            integrality=self._steps > 0,
            bounds=Bounds(0, np.where(self._steps, lengths.round(), lengths)),
        )
        if found.x is None:
            within = {name: _ends(limits[name]) for name in names}
            raise EmptyRegion(f"No setting meets {list(constraints)} within {within}.")
        self._member = self._encoded(corner, self._low + units * found.x[None])

    def member(self) -> np.ndarray:
        return self._member

    def holds(self, X: np.ndarray) -> np.ndarray:
        excess = self._excess(self._on_steps(self._values(X)), margin=0)
        return (abs(excess) <= _TOLERANCE * self._size).all(1)

    def project(self, X: np.ndarray, whole: bool) -> np.ndarray:
        values = self._values(X)
        outside = ~self.holds(X) if whole else self._excess(values, 0).any(1)
        if not outside.any():
            return X
        values, X = values[outside], X.copy()
        low, high = (np.tile(end, (len(values), 1)) for end in (self._low, self._high))
        # Distance is measured in the unit cube. `scale` is the squared change in each value per
        # unit step there, which on a log scale grows with the value.
        pairs = zip(self._ranges, values.T, strict=True)
        steps = [
            v * np.log(p.high / p.low) if p.log else np.full_like(v, p.high - p.low)
            for p, v in pairs
        ]
        scale = np.square(np.stack(steps, 1)) + 1e-100
        values = self._nearest(values, scale, low, high)
        # Values with steps are rounded one at a time, and the rest are projected again after each.
        for i in self._steps.nonzero()[0] if whole else ():
            low[:, i] = high[:, i] = self._on_steps(values)[:, i]
            values = self._nearest(values, scale, low, high)
        X[outside] = self._encoded(X[outside], values)
        return X

    def _nearest(
        self, start: np.ndarray, scale: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """Hildreth's (1957) ascent, one multiplier at a time, and Newton's method to finish."""
        weights, free, (lower, upper) = self._weights, start, self._inner_bounds(_MARGIN)
        multipliers = np.zeros((len(weights), len(start), 1))
        for _ in range(_SWEEPS if len(weights) > 1 else 1):
            for k, row in enumerate(weights):
                free = free + multipliers[k] * row * scale
                multipliers[k] = _multiplier(free, row, scale, low, high, lower[k], upper[k])
                free = free - multipliers[k] * row * scale
        values, binding = free.clip(low, high), (multipliers[..., 0].T != 0) | (lower == upper)
        for _ in range(_NEWTON_STEPS):
            excess = self._excess(values, _MARGIN)
            if (abs(excess) <= _MARGIN / 2 * self._size).all():
                break
            binding |= excess != 0
            steps = np.sqrt(scale) * ((low < values) & (values < high))
            inverse = np.linalg.pinv(binding[..., None] * weights * steps[:, None])
            values = (values - steps * (inverse @ excess[..., None])[..., 0]).clip(low, high)
        return values

    def _on_steps(self, values: np.ndarray) -> np.ndarray:
        if not self._steps.any():
            return values
        steps = ((values - self._low) / np.where(self._steps, self._steps, 1)).round()
        return np.where(self._steps, self._low + steps * self._steps, values)

    def _inner_bounds(self, margin: float) -> tuple[np.ndarray, np.ndarray]:
        inward = np.minimum(margin * self._size, (self._upper - self._lower) / 2)
        return self._lower + inward, self._upper - inward

    def _excess(self, values: np.ndarray, margin: float) -> np.ndarray:
        sums = values @ self._weights.T
        return sums - sums.clip(*self._inner_bounds(margin))

    def _values(self, X: np.ndarray) -> np.ndarray:
        pairs = zip(self._ranges, self._columns, strict=True)
        return np.stack([p.unrounded(X[:, [i]]) for p, i in pairs], 1).clip(self._low, self._high)

    def _encoded(self, X: np.ndarray, values: np.ndarray) -> np.ndarray:
        X, pairs = X.copy(), zip(self._ranges, values.clip(self._low, self._high).T, strict=True)
        X[:, self._columns] = np.hstack([p.encode(column) for p, column in pairs])
        return X


def _multiplier(
    values: np.ndarray,
    weights: np.ndarray,
    scale: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    lower: float,
    upper: float,
) -> np.ndarray:
    """The t (`n x 1`) nearest 0 that puts Σ w · clip(values − t w · scale) within its ends.

    The sum is piecewise linear and decreasing in t, with a knot wherever a value meets a bound.
    """
    used = weights != 0
    values, weights, scale, low, high = (a[..., used] for a in (values, weights, scale, low, high))
    now = (values.clip(low, high) @ weights)[:, None]
    target, speed = now.clip(lower, upper), weights * scale
    meets = np.sort([(values - low) / speed, (values - high) / speed], axis=0)
    knots = np.sort(np.hstack([*meets]) * np.tile(low < high, 2), axis=1)
    moved = values[:, None] - knots[..., None] * speed[:, None]
    sums = moved.clip(low[:, None], high[:, None]) @ weights
    piece = ((sums > target).sum(1, keepdims=True) - 1).clip(0, knots.shape[1] - 2)
    (t0, t1), (s0, s1) = (np.take_along_axis(a, piece + np.arange(2), 1).T for a in (knots, sums))
    share = np.divide(s0 - target[:, 0], s0 - s1, out=np.zeros_like(s0), where=s0 > s1).clip(0, 1)
    return np.where(now == target, 0, (t0 + share * (t1 - t0))[:, None])


def _ends(limit: Parameter) -> tuple[float, float]:
    if isinstance(limit, Choice):
        return min(limit.values), max(limit.values)
    return limit.low, limit.last

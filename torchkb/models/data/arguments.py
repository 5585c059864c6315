"""A user's points and results, as checked tensors."""

from typing import Any

from torch import Tensor

from torchkb.numerics.broadcasting import broadcast_shapes
from torchkb.numerics.checks import check_successes, require
from torchkb.numerics.modes import ordinary
from torchkb.tables import as_real

MAX_TRIALS = 10**12


def as_points(name: str, X: Any, like: Tensor | None = None) -> Tensor:
    """Finite `batch x n x d` points, with the width, dtype and device of `like` if it is given."""
    X = as_real(name, X, None if like is None else like.device)
    if X.dim() < 2 or X.shape[-1] == 0:
        raise ValueError(
            f"{name} must have shape n x d, but has {tuple(X.shape)}. "
            "For one input, use reshape(-1, 1); for one point, reshape(1, -1)."
        )
    if like is not None and X.shape[-1] != like.shape[-1]:
        raise ValueError(f"{name} has {X.shape[-1]} columns, but the model has {like.shape[-1]}.")
    require(name, X, X.isfinite().all(-1), "be finite")
    # Products round differently on points that are stored by column, as a transpose's are.
    return ordinary(X if X.stride(-1) == 1 else X.contiguous())


def as_counts(
    X: Any,
    Y: Any,
    trials: Any = None,
    names: tuple[str, str] = ("X", "Y"),
    fractional: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """`as_results`, where the outcomes are checked to be counts of successes."""
    X, successes, trials = as_results(X, Y, trials, names)
    check_successes(names[1], successes, trials, fractional)
    return X, successes, trials


def as_results(
    X: Any, Y: Any, trials: Any, names: tuple[str, str], like: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Checked points (`batch x n x d`), with their outcomes and trials (`batch x n`, float64)."""
    X = as_points(names[0], X, like)
    successes = _column(names[1], Y, names[0], X)
    totals = as_real("trials", 1 if trials is None else trials, X.device)
    totals = _column("trials", totals if totals.dim() else totals.expand(X.shape[-2]), names[0], X)
    try:
        shape = broadcast_shapes(X.shape[:-1], successes.shape, totals.shape)
    except ValueError:
        raise ValueError(
            f"The batch shapes of {names[0]}, {names[1]} and trials do not broadcast: "
            f"{[*X.shape[:-2]]}, {[*successes.shape[:-1]]} and {[*totals.shape[:-1]]}."
        ) from None
    successes, totals = successes.expand(shape), totals.expand(shape)
    whole = (totals == totals.round()) & (totals >= 0) & (totals <= MAX_TRIALS)
    require("trials", totals, whole, f"be whole numbers from 0 to {MAX_TRIALS:.0e}")
    return X.expand(*shape, X.shape[-1]), successes, totals


def _column(name: str, values: Any, points_name: str, X: Tensor) -> Tensor:
    values = as_real(name, values, X.device).detach().double()
    n, shape = X.shape[-2], tuple(values.shape)
    if shape[-2:] == (n, 1) and shape != X.shape[:-1]:
        return values.squeeze(-1)
    if shape[-1:] == (n,) and len(shape) < X.dim():
        return values
    raise ValueError(
        f"{name} must have one value for each of the {n} rows of {points_name} "
        f"(shape {n} or {n} x 1), but has shape {shape}."
        + (" For several outcomes, make a model of each." if shape[-2:-1] == (n,) else "")
    )

"""Users' numbers, checked, with errors that name the argument and the row."""

import math
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_floats(name: str, values: Any, device: torch.device | None = None) -> Tensor:
    """A floating-point tensor. Floats keep their precision; bools and integers become float64."""
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            if array.dtype.kind in "cmM":
                raise TypeError(f"got {array.dtype}")
            array = np.array(array, np.float32 if array.dtype == np.float32 else np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold real numbers: {error}") from None
        values = torch.from_numpy(array)
    dtype = values.dtype if values.is_floating_point() else torch.float64
    return values.to(device=device or values.device, dtype=dtype)


def require(name: str, values: Tensor, valid: Tensor, rule: str) -> None:
    """Raise for the first row at which `valid` (`batch x n`) is false, quoting `values` there."""
    if valid.all():
        return
    index = tuple((~valid).nonzero()[0].tolist())
    place = f"row {index[-1]}" if index else "it"
    if len(index) > 1:
        place += f" of batch {list(index[:-1])}"
    raise ValueError(f"{name} must {rule}, but {place} is {values[index].tolist()}.")


def plain(value: Any) -> Any:
    """A NumPy, torch or decimal scalar as a built-in Python value; anything else as it is."""
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1:
        return value.item()
    return value.item() if isinstance(value, np.generic) else value


def is_number(value: Any) -> bool:
    """Whether this is a finite int or float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308


def whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    """`value` as an int, which must lie in [least, most]."""
    value, top = plain(value), math.inf if most is None else most
    if not (is_number(value) and value == int(value) and least <= value <= top):
        limits = f"from {least} " + ("up" if most is None else f"to {most}")
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def probability(name: str, value: Any, closed: bool = True) -> float:
    """A number in [0, 1], or in (0, 1) if not `closed`."""
    number = _scalar(name, value)
    if not (0 <= number <= 1 if closed else 0 < number < 1):
        limits = "from 0 to 1" if closed else "strictly between 0 and 1"
        raise ValueError(f"{name} must be a number {limits}, not {value!r}.")
    return number


def positive(name: str, value: Any, or_zero: bool = False) -> float:
    """A finite number above 0."""
    number = _scalar(name, value)
    if not (0 < number < math.inf or (or_zero and number == 0)):
        sign = "non-negative" if or_zero else "positive"
        raise ValueError(f"{name} must be finite and {sign}, not {value!r}.")
    return number


def _scalar(name: str, value: Any) -> float:
    if is_number(value):
        return float(value)
    held = as_floats(name, value, torch.device("cpu")).detach()
    return float(held) if held.numel() == 1 else math.nan


def check_successes(name: str, successes: Tensor, trials: Tensor, fractional: bool) -> None:
    """If `fractional`, successes are totals of scores that each lie in [0, 1]."""
    in_range = (successes >= 0) & (successes <= trials)
    if (in_range & (fractional or successes == successes.round())).all():
        return
    rule = f"be {'numbers' if fractional else 'whole numbers'} from 0 to trials"
    if not fractional and (trials == 1).all():
        rule = "be 0 or 1 (for counts of successes, pass trials)"
    require(name, successes, in_range, rule)
    rule += "; for draws or partial credit, pass fractional=True"
    require(name, successes, successes == successes.round(), rule)

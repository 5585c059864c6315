"""Numbers with decimal commas, marks between thousands or percent signs, and durations."""

import datetime
import re
from functools import cache
from typing import Any

from torchkb.cli.formatting import spelled
from torchkb.cli.options import Options
from torchkb.numerics.checks import is_number
from torchkb.tables.cells import as_number, is_blank

_MARKED = re.compile(r"[-+]?\d+([.,' ]\d{3})*([.,]\d+)?(e[-+]?\d+)?", re.IGNORECASE)
_DURATION = re.compile(r"\s*(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)\s*")  # "1:20" may be a dilution
_PLAIN = str.maketrans("\u2212\u00a0\u202f\u2019０１２３４５６７８９．", "-  '0123456789.")


def number(cell: Any, options: Options) -> Any:
    """The number that a cell spells in the sheet's notation; any other cell as it is."""
    if (duration := hours(cell)) is not None:
        return duration
    if not isinstance(cell, str):
        return cell
    text, decimal = _stripped(cell), options.decimal or "."
    if options.thousands and _grouped(options.thousands, decimal).fullmatch(text):
        text = text.replace(options.thousands, "")
    if decimal != "." and "." in text:
        return cell
    value = as_number(text.replace(decimal, "."))
    return value if is_number(value) else cell


def hours(cell: Any) -> float | None:
    """A workbook's duration, or text such as 1:30:00, in hours. None for any other cell."""
    if isinstance(cell, str | datetime.time | datetime.timedelta) and (
        parts := _DURATION.fullmatch(spelled(cell))
    ):
        return int(parts[1]) + int(parts[2]) / 60 + float(parts[3]) / 3600
    return None


def has_marks(cell: Any) -> bool:
    """Whether a cell spells a number in some notation, which may not be the sheet's."""
    return not is_blank(cell) and bool(_MARKED.fullmatch(_stripped(spelled(cell))))


def advice(cell: Any, options: Options) -> str:
    """What to pass for a number in another notation; nothing for any other cell."""
    if not has_marks(cell):
        return ""
    if options.decimal or options.thousands:
        return "That does not fit --decimal and --thousands as they are given."
    return "For decimal commas pass --decimal , and for a mark between thousands pass --thousands."


def _stripped(text: str) -> str:
    return text.translate(_PLAIN).strip().removesuffix("%").strip()


@cache
def _grouped(thousands: str, decimal: str) -> re.Pattern[str]:
    return re.compile(rf"[-+]?[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+([{decimal}]\d*)?")

"""What a row was run under, and nobody chose: its context and its batch.

The model takes the batch for one more context. So each batch has a shift of its own, settings are
compared within batches, and a rate is the average over them.
"""

import re
from collections.abc import Sequence
from typing import Any

from torchkb.cli.formatting import brief, spelled
from torchkb.cli.options import Options
from torchkb.cli.sheets import notation, roles
from torchkb.cli.sheets.column import first_equal_rows, read_input
from torchkb.cli.sheets.sheet import Sheet
from torchkb.domains import Choice, Parameter
from torchkb.domains.column import Column, Numbers
from torchkb.domains.parameters import MAX_COLUMNS
from torchkb.numerics.checks import is_number
from torchkb.tables.cells import folded, is_blank

_DIGITS = re.compile(r"\d+")


class ContextColumns:
    """The columns of --context and --batch.

    Attributes:
        contexts: Each column of context, and its parameter. That is None for a constant.
        context_row: For each row, the first one with the same context.
        batches: The tried rows of each batch, in the order of time. With no --batch, one has all.
    """

    def __init__(self, sheet: Sheet, options: Options, tried: Sequence[int]) -> None:
        names = [sheet.find(name, "--context") for name in options.context]
        self.batch = options.batch and sheet.find(options.batch, "--batch")
        if self.batch in names:
            raise ValueError(f"Pass {self.batch!r} to --batch or to --context, not to both.")
        self._columns = {name: _read_context(sheet, name, options) for name in names}
        self.contexts = {name: _parameter(column) for name, column in self._columns.items()}
        self.context_row = first_equal_rows(self._columns, len(sheet.places))
        self.batches = _batches(sheet, self.batch, tried, options) if self.batch else {"": [*tried]}

    @property
    def names(self) -> list[str]:
        return [*self.contexts, *filter(None, [self.batch])]

    @property
    def parameters(self) -> dict[str, Parameter]:
        """As `Study` takes its context."""
        varying = {name: kind for name, kind in self.contexts.items() if kind}
        if self.batch and len(self.batches) > 1:
            varying[self.batch] = Choice([*self.batches])
        return varying

    def values(self, row: int, batch: str | None = None) -> dict[str, Any]:
        """A row's context for the model, with a batch if one is given."""
        values = {
            name: column.cells.item(row)
            if isinstance(column, Numbers)
            else column.levels[column.codes[row]]
            for name, column in self._columns.items()
            if self.contexts[name]
        }
        if self.batch and batch is not None and len(self.batches) > 1:
            values[self.batch] = batch
        return values

    def latest(self, row: int) -> dict[str, Any]:
        """A row's context in the latest batch, which stands for the next one."""
        return self.values(row, next(reversed(self.batches), None))

    def batches_in_words(self) -> str:
        names = [*map(brief, self.batches)]
        if len(names) < 2:
            return f"only {names[0]}" if names else "none yet"
        return f"{len(names):,} batches, from {names[0]} to {names[-1]}"


def _read_context(sheet: Sheet, name: str, options: Options) -> Column:
    """Whole numbers that recur name questions or subjects, unless --keep makes them amounts."""
    if not sheet.places:
        raise ValueError(f"--context needs a sheet with the values of {name!r}.")
    column = read_input(sheet, name, options, folded(name) in map(folded, options.labels))
    if isinstance(column, Numbers) and folded(name) not in map(folded, options.keep):
        recur = 2 * (column.codes.max() + 1) <= len(column.cells)
        if recur and not (column.cells % 1).any():
            column = read_input(sheet, name, options, as_labels=True)
    if not isinstance(column, Numbers):
        _check_levels(name, len(column.levels))
    return column


def _parameter(column: Column) -> Parameter | None:
    if isinstance(column, Numbers):
        return column.parameter()
    return Choice(column.levels) if len(column.levels) > 1 else None


def _batches(
    sheet: Sheet, name: str, tried: Sequence[int], options: Options
) -> dict[str, list[int]]:
    cells, spellings = sheet.cells(name, may_lack=True), dict[Any, str]()
    batches: dict[str, list[int]] = {}
    for row in tried:
        if is_blank(cells[row]):
            raise sheet.refusal(name, row, "A result needs its batch.")
        label = roles.day_of(cells[row]) or spelled(cells[row]).strip()
        label = spellings.setdefault(folded(notation.number(label, options)), label)
        batches.setdefault(label, []).append(row)
    _check_levels(name, len(batches))
    return {label: batches[label] for label in _in_time([*batches], options)}


def _in_time(labels: list[str], options: Options) -> list[str]:
    """Sorted, if they are numbers, dates with the year first, or like "plate 2" and "plate 10"."""
    if all(is_number(notation.number(label, options)) for label in labels):
        return sorted(labels, key=lambda label: notation.number(label, options))
    numbers = {label: [*map(int, _DIGITS.findall(label))] for label in labels}
    are_alike = len({_DIGITS.sub("0", folded(label)) for label in labels}) == 1
    if are_alike and all(len(own) == 1 or own[0] > 1000 for own in numbers.values() if own):
        return sorted(labels, key=numbers.__getitem__)
    return labels


def _check_levels(name: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(
            f"{name!r} has {count:,} different values, and the limit is {MAX_COLUMNS:,}. "
            "Group them more coarsely."
        )

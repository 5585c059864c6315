"""The file of rows that `next` writes."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchkb.cli.experiments.experiment import Experiment
from torchkb.cli.formatting import spelled
from torchkb.cli.sheets import notation
from torchkb.cli.sheets.sheet import PREDICTED, read_grids, read_sheets, write_sheet
from torchkb.cli.sheets.workbook import UnsavedFormula
from torchkb.tables.cells import is_blank


def write_plate(
    path: Path, experiment: Experiment, rows: Sequence[dict[Any, Any]], rates: Sequence[Any]
) -> None:
    """The sheet's columns, and then each row's predicted rate and its interval."""
    sheet, options = experiment.sheet, experiment.options

    def cell(row: dict[Any, Any], name: str) -> Any:
        """The cell to write. A workbook gets a number in place of text if no digit is lost."""
        if isinstance(own := row.get(name), UnsavedFormula):
            return None
        value = notation.number(own, options)
        same = spelled(value) == spelled(own).replace(options.decimal or ".", ".")
        exact = same and len(spelled(value)) <= 15  # the digits that a spreadsheet keeps
        return value if exact and path.suffix.lower() == ".xlsx" else own

    table = [
        [*(cell(row, name) for name in sheet.columns), *([round(p, 6) for p in rate] or [None] * 3)]
        for row, rate in zip(rows, rates, strict=True)
    ]
    write_sheet(path, [[*sheet.columns, *PREDICTED], *table], sheet, options)


def refuse_to_lose_results(path: Path, experiment: Experiment) -> None:
    """Refuse to replace any file but a blank plate, since it may be the only copy of some work."""
    if path.exists() and path.stat().st_size and not _is_blank_plate(path, experiment):
        raise ValueError(
            f"{path} is no blank plate, and may hold results. Change -o, or pass --force."
        )


def _is_blank_plate(path: Path, experiment: Experiment) -> bool:
    """Whether it has nothing that `next` would not write from this experiment."""
    sheet, options = experiment.sheet, experiment.options
    try:
        with warnings.catch_warnings(action="ignore"):
            (grid,), plate = read_grids(path, options), read_sheets([path], options)
    except ValueError:  # It has several worksheets, or no such table.
        return False
    is_only_a_table = grid.is_plain and len(grid.rows) == len(plate.places) + 1
    if not is_only_a_table or [*plate.columns] != [*sheet.columns, *PREDICTED]:
        return False
    written = {*experiment.input_columns, experiment.outcomes.trials_name}
    for name in sheet.columns.keys() - written:
        copied = [] if name in experiment.results else sheet.columns[name]
        known = {notation.number(spelled(cell), options) for cell in copied}
        filled = (spelled(cell) for cell in plate.columns[name] if not is_blank(cell))
        if any(notation.number(text, options) not in known for text in filled):
            return False
    return True

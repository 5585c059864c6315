"""The rivals of the duels in a `tell`."""

from typing import Any

from torchkb.domains import Inputs, Setting
from torchkb.study.given.frames import ParsedTable, rival_column, split_rivals
from torchkb.study.given.settings import map_rows, parse_runs, row_hints, setting_of
from torchkb.study.records import Suggestion
from torchkb.study.store.header import Header
from torchkb.tables import is_table, match_rows, row_labels
from torchkb.tables.cells import folded


def read_rivals(
    header: Header, runs: Any, frame: ParsedTable, against: Any
) -> tuple[list[Setting | None], set[str]]:
    """Each row's rival, and the folded names of the table's columns that held them.

    The rivals come from `against`, from such columns, or from the suggestions.
    """
    if not header.outcome.has_rival:
        if against is not None:
            raise ValueError("against= needs a study that was made with outcome=Duel().")
        return [None] * len(frame.runs), set()
    inputs = header.inputs
    columns = split_rivals(inputs, runs) if is_table(runs) else {}
    used = {folded(rival_column(inputs, name)) for name in columns}
    if columns and against is not None:
        raise ValueError(f"The rivals are given twice: in against=, and in {sorted(used)}.")
    are_suggestions = [isinstance(run, Suggestion) for run in frame.runs]
    if against is not None and any(are_suggestions):
        raise ValueError(
            "A suggestion has its own rival, so leave out against=. If it played another, cancel "
            "it and tell its params."
        )
    if against is None and not columns:
        if not all(are_suggestions):
            raise ValueError(
                "A duel needs its rival: pass against=, or give the DataFrame columns such as "
                f"{rival_column(inputs, inputs.domain.names[0])!r}."
            )
        return [run.setting.against for run in frame.runs], used
    try:
        return _parse_rivals(Inputs(inputs.domain), columns or against, frame), used
    except (TypeError, ValueError) as error:
        raise type(error)(f"In against: {error}") from None


def _parse_rivals(inputs: Inputs, against: Any, frame: ParsedTable) -> list[Setting | None]:
    count = len(frame.runs)
    if frame.labels and len(row_labels(against) or ()) == count > 1:
        against = match_rows("against", against, frame.labels)
    rivals = parse_runs(inputs, against, None)
    if len(rivals.runs) not in (1, count):
        raise ValueError(f"There are {len(rivals.runs)} rivals, for {count} setting(s).")

    def read(run: Any, row_hint: Any) -> Setting | None:
        return setting_of(inputs.domain, run, row_hint)

    found = map_rows(read, rivals.runs, row_hints(rivals), labels=rivals.labels)
    return found * count if len(found) == 1 else found

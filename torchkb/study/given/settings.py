"""Users' settings, checked: one or many, by name, by row number, or as an array of values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from torchkb.answers.recommendation import Recommendation
from torchkb.domains import Domain, Inputs, Setting, Table
from torchkb.numerics.checks import is_number, plain
from torchkb.study.given.frames import ParsedTable, read_frame
from torchkb.study.records import Suggestion
from torchkb.tables import (
    as_dict,
    as_list,
    as_rows,
    is_array,
    is_sequence,
    is_table,
    match_rows,
    row_labels,
    series_name,
)

T = TypeVar("T")


def read_settings(inputs: Inputs, settings: Any, context: Any = None) -> list[Setting]:
    """One setting or many, checked. `context` overrides the context that a setting carries."""
    frame = parse_runs(inputs, settings, None)

    def read(run: Any, row_hint: Any, own: dict[str, Any], given: Any) -> Setting:
        merged = own | inputs.check_context(given, complete=False)
        known = inputs.check_context(merged, complete=False)
        return setting_of(inputs.domain, run, row_hint)._replace(context=known)

    columns = frame.runs, row_hints(frame), frame.contexts, row_contexts(context, frame)
    return map_rows(read, *columns, labels=frame.labels)


def read_setting(domain: Domain, setting: Any) -> Setting:
    """Exactly one setting, checked, without a context."""
    if isinstance(setting, Suggestion):
        return setting_of(domain, setting)
    if len(settings := read_settings(Inputs(domain), setting)) != 1:
        raise ValueError(f"One setting is needed, not {len(settings)}.")
    return settings[0]


def parse_runs(inputs: Inputs, runs: Any, count: int | None) -> ParsedTable:
    """Settings in any form as rows, not yet checked. `count` is how many are expected."""
    if is_table(runs):
        return read_frame(inputs, runs)
    items, labels = _list_runs(inputs, runs, count), row_labels(runs)
    labels = labels if labels and len(labels) == len(items) > 1 else None
    pairs = [_split(item, inputs.observed) for item in items]
    return ParsedTable([run for run, _ in pairs], [context for _, context in pairs], {}, [], labels)


def row_contexts(context: Any, frame: ParsedTable) -> list[Any]:
    """The argument `context` for each row. It is one for all, a list of them, or a table."""
    if is_table(context):
        context = as_rows(match_rows("context", context, frame.labels))
    if not isinstance(context, list | tuple):
        return [context] * len(frame.runs)
    if len(context) != len(frame.runs):
        raise ValueError(f"context has {len(context)} entries, for {len(frame.runs)} setting(s).")
    return list(context)


def row_hints(frame: ParsedTable) -> list[Any]:
    """For each row, the number that picks among equal candidates: its `index`, or its label."""
    return frame.fields.get("index") or frame.labels or [None] * len(frame.runs)


def map_rows(read: Callable[..., T], *columns: Sequence[Any], labels: Any = None) -> list[T]:
    """`read` of every row. An error names its row if there are several, and its label too."""
    done: list[T] = []
    try:
        for row in zip(*columns, strict=True):
            done.append(read(*row))
    except (TypeError, ValueError) as error:
        if len(columns[0]) == 1:
            raise
        place = len(done)
        label = f" (labelled {labels[place]!r})" if labels and labels[place] != place else ""
        raise type(error)(f"In row {place}{label}: {error}") from None
    return done


def setting_of(domain: Domain, run: Any, row_hint: Any = None) -> Setting:
    """One checked setting. `row_hint` is used only if that row has the same values."""
    if isinstance(run, Suggestion | Recommendation):
        run, row_hint = run.params, run.index
    if not isinstance(domain, Table):
        return domain.check(_named(domain, run) if is_array(run) and is_sequence(run) else run)
    if is_sequence(run) and not is_number(plain(run)):
        run = _named(domain, run)
    try:
        return domain.check(run, row_hint)
    except ValueError:
        if isinstance(run, Mapping) and domain.has(row_hint, run):
            # A spreadsheet may have turned two labels, such as "1" and "01", into one.
            return domain.check(row_hint)
        raise


def _list_runs(inputs: Inputs, runs: Any, count: int | None) -> list[Any]:
    """The settings in anything but a table, unchecked. `count` is how many are expected."""
    domain = inputs.domain
    if (labels := row_labels(runs)) is not None and _is_one_row(domain, labels):
        return [dict(zip(map(str, labels), as_list(runs), strict=True))]
    if domain.names == [name := series_name(runs)]:
        return [{name: value} for value in as_list(runs)]
    if not isinstance(domain, Table) and is_array(runs) and is_sequence(runs):
        return _in_order(inputs, runs)
    items = as_list(runs) if is_sequence(runs) else [runs]
    are_scalars = all(isinstance(plain(item), str | int | float) for item in items)
    if not (isinstance(domain, Table) and items and are_scalars):
        return items
    # Python ints are row numbers. But if the candidates were themselves a list of numbers, a list
    # may be a slice of it.
    may_be_values = domain.names == ["x0"] and isinstance(runs, list | tuple)
    are_python_ints = not is_array(runs) and all(type(item) is int for item in items)
    if are_python_ints and not may_be_values and count in (None, len(items)):
        return items
    return _rows_or_values(domain, [*map(plain, items)], count)


def _in_order(inputs: Inputs, array: Any) -> list[Any]:
    """The rows of a tensor or array by name: the space's columns, and then any context's."""
    if getattr(getattr(array, "dtype", None), "names", None):
        return as_rows(array)
    rows = array.tolist() if hasattr(array, "tolist") else as_list(array)
    if any(isinstance(row, Mapping | Suggestion | Recommendation) for row in rows) or not rows:
        return rows
    names = inputs.domain.names
    if not is_sequence(rows[0]):
        rows = [[value] for value in rows] if len(names) == 1 else [rows]
    for row in rows:
        if len(row) not in (len(names), len(inputs.names)) or any(map(is_sequence, row)):
            raise ValueError(
                f"An array of settings must be n x {len(names)}, with the columns {names}, but "
                f"has the row {row}."
            )
    return [dict(zip(inputs.names, row, strict=False)) for row in rows]


def _split(run: Any, observed: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A run, and the context that it carries."""
    if not (observed and isinstance(run, Mapping)):
        return run, run.context if observed and isinstance(run, Suggestion) else {}
    context = {name: run[name] for name in observed if name in run}
    return {name: value for name, value in run.items() if name not in context}, context


def _is_one_row(domain: Domain, labels: list[Any]) -> bool:
    """Whether a Series with this index is one row of a DataFrame, and not a column."""
    names = {str(label) for label in labels}
    has_text = any(isinstance(label, str) for label in labels)
    return names == set(domain.names) or (has_text and not names.isdisjoint(domain.names))


def _rows_or_values(table: Table, items: list[Any], count: int | None) -> list[Any]:
    """Scalars as row numbers or as candidates' values. Raise if both fit and they disagree."""
    if len(table.names) == 1:
        values = [_named(table, [item]) for item in items]
    elif len(items) == len(table.names) and count in (None, 1):
        values = [_named(table, items)]
    else:
        return items
    are_rows = all(is_number(i) and i % 1 == 0 and 0 <= i < table.rows for i in items)
    if not are_rows or count not in (None, len(items)):
        return values
    try:
        rows = [table.find(params) for params in values]
    except ValueError:
        return items
    if len(rows) == len(items) and all(i in found for i, found in zip(items, rows, strict=True)):
        return items
    raise ValueError(
        f"{items[:5]} is ambiguous: these may be row numbers or the candidates' values. Pass "
        f"values by name, as in {values[0]}, or row numbers as a column, as in "
        f"{{'index': {[*map(int, items[:5])]}}}."
    )


def _named(domain: Domain, values: Any) -> dict[str, Any]:
    if (row := as_dict(values)) is not None:
        return {str(name): value for name, value in row.items()}
    values = [plain(value) for value in as_list(values)]
    if len(values) != len(domain.names):
        raise ValueError(f"A setting needs a value for each of {domain.names}, not {values}.")
    return dict(zip(domain.names, values, strict=True))

"""A search space from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from torchkb.domains import Choice, Integer, Linear, Parameter, Real, Space

_EXAMPLE = '{ low = 0, high = 1 } or { choices = ["a", "b"] }'
_CHOICE_KEYS = "choices", "start", "when"
_NUMBER_KEYS = "low", "high", "log", "integer", "start", "step", "periodic", "monotone", "when"


class SpaceFile(NamedTuple):
    """The arguments of `Study` that the file gives."""

    space: dict[str, Parameter]
    start: dict[str, Any] | None
    constraints: list[Linear] | None


def read_space(path: Path) -> SpaceFile:
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    space, start, constraints = {}, {}, []
    for name, entry in entries.items():
        try:
            if name == "constraints":
                constraints = [_constraint(one) for one in entry]
                continue
            space[name] = _parameter(entry)
            if "start" in entry:
                start[name] = space[name].check("start", entry["start"])
        except (TypeError, ValueError) as error:
            raise ValueError(f"In {path}, {name!r}: {error}") from None
    if not space:
        raise ValueError(f"{path} names no parameter. Write lines such as gain = {_EXAMPLE}.")
    try:
        whole = Space(space)
    except ValueError as error:
        raise ValueError(f"In {path}: {error}") from None
    has_start, start = bool(start), whole.check_some(start)
    lacking = [name for name in space if name not in start and whole.conditions.holds(name, start)]
    if has_start and lacking:
        raise ValueError(f"In {path}, give a start for all or none: {lacking[0]!r} has none.")
    return SpaceFile(space, start or None, constraints or None)


def _parameter(entry: Any) -> Parameter:
    if not (isinstance(entry, dict) and ("choices" in entry or {"low", "high"} <= entry.keys())):
        raise ValueError(f"write it as {_EXAMPLE}.")
    known = _CHOICE_KEYS if "choices" in entry else _NUMBER_KEYS
    if unknown := [key for key in entry if key not in known]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(known)}.")
    if "choices" in entry:
        return Choice(entry["choices"], when=entry.get("when"))
    if not all(isinstance(entry.get(key, False), bool) for key in ("log", "integer", "periodic")):
        raise ValueError("periodic, log and integer take true or false, without quotes.")
    arguments = {key: value for key, value in entry.items() if key not in ("integer", "start")}
    return (Integer if entry.get("integer") else Real)(**arguments)


def _constraint(entry: Any) -> Linear:
    if not (isinstance(entry, dict) and entry.keys() - {"lower", "upper"} == {"weights"}):
        raise ValueError("write them as [{ weights = { a = 1, b = 1 }, upper = 1 }].")
    return Linear(**entry)

"""What a `state_dict` holds beside the hyperparameters: the solution, and whose it is."""

import torch
from torch import Tensor

from torchkb.models.data.observations import Observations
from torchkb.numerics.links import LINKS, Link

FORMAT = 3
_COLUMNS = ("tau", "nu", "is_inducing")


def save(rows: Observations, link: Link, signature: Tensor, prefix: str) -> dict[str, Tensor]:
    entries = {name: getattr(rows, name).clone() for name in _COLUMNS}
    entries["format"] = torch.tensor(FORMAT, device=rows.X.device)
    entries["link"] = torch.tensor([*LINKS].index(link.name), device=rows.X.device)
    entries["fingerprints"], entries["solved_at"] = rows.fingerprints(), signature
    return {prefix + name: value for name, value in entries.items()}


def holds(state_dict: dict, prefix: str) -> bool:
    """False where a caller has kept only the hyperparameters."""
    return prefix + "format" in state_dict


def load(
    rows: Observations, link: Link, state_dict: dict, prefix: str
) -> tuple[Observations, Tensor | None]:
    """Take our entries out of `state_dict`. Return the rows, and the prior they are solved for.

    A solution for other data (a fold of a cross-validation, say) would leak them, and is dropped.
    """
    version = int(state_dict.pop(prefix + "format"))
    if version > FORMAT:
        raise ValueError(f"This state_dict has format {version}; upgrade torchkb to load it.")
    # Sites that were solved with outliers, which release 0.3 could mark, are only a warm start.
    marks = state_dict.pop(prefix + "is_outlier", None)
    had_outliers = marks is not None and marks.any()
    names = (*_COLUMNS, "link", "fingerprints", "solved_at")
    saved = {name: state_dict.pop(prefix + name).to(rows.X.device) for name in names}
    if (name := [*LINKS][int(saved["link"])]) != link.name:
        raise ValueError(f"This state_dict is for link={name!r}, but the model has {link.name!r}.")
    ours, theirs = rows.fingerprints().sort(stable=True), saved["fingerprints"].sort(stable=True)
    if not torch.equal(ours.values, theirs.values):
        return rows, None
    source = theirs.indices.gather(-1, ours.indices.argsort())
    columns = {name: saved[name].gather(-1, source) for name in _COLUMNS}
    return rows._replace(**columns), None if had_outliers else saved["solved_at"].clone()

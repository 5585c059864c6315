"""A new kind of outcome is one class, which a study reads, models and stores."""

from dataclasses import dataclass, replace

import pytest

from torchkb import Choice, Study
from torchkb.models import outcomes
from torchkb.models.outcomes.outcome import Outcome, Tally


@dataclass(frozen=True)
class Grade(Outcome):
    """A letter, which succeeds if it is `passing` or earlier."""

    passing: str
    kind = "grade"

    def declare(self, specification, maximize=True, reference=None):
        return replace(specification, scale_spread=0.0)

    def read_cells(self, cells, fractional):
        return self.read_returned(cells.successes, 1, fractional)

    def read_returned(self, returned, trials, fractional):
        return Tally(int(returned <= self.passing), 1)


def test_it_is_told_optimised_stored_and_reopened(tmp_path, monkeypatch):
    monkeypatch.setitem(outcomes._KINDS, Grade.kind, Grade)
    path, grades = tmp_path / "s.db", {"oak": "A", "elm": "D"}
    study = Study({"wood": Choice([*grades])}, outcome=Grade("B"), storage=path, seed=0)
    study.tell([{"wood": "oak"}, {"wood": "elm"}], ["B", "C"])
    study.optimize(lambda params: grades[params["wood"]], 8, progress=False)

    again = Study(storage=path)
    again.tell({"wood": "elm"}, "F")
    assert all(record.successes == (record.params["wood"] == "oak") for record in again.history)
    assert again.best().params == {"wood": "oak"}
    assert again._synced.engine().tracker.specification.scale_spread == 0
    with pytest.raises(ValueError, match="values= needs"):
        again.tell({"wood": "oak"}, values=1.0)

"""The file that `next` writes: what it may replace, and how it reads back."""

import csv
import io
import os
import sys
from pathlib import Path

import openpyxl
import pytest
from openpyxl.comments import Comment

SHEET = "x,notes,success\n1,,1\n2,,0\n3,new,\n4,,\n"


def results_elsewhere(book):
    book.create_sheet("raw").append(["counts", 17])


EDITS = {
    "a formula": lambda book: book.active.cell(2, 3, "=1+0"),
    "a second worksheet": results_elsewhere,
    "a comment": lambda book: setattr(book.active["C2"], "comment", Comment("grew", "")),
    "a note": lambda book: book.active.cell(2, 2, "cloudy"),
    "a title": lambda book: (book.active.insert_rows(1), book.active.cell(1, 1, "Both grew")),
    "a new column": lambda book: book.active.cell(1, 7, "mass"),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_plate_that_was_worked_on_is_not_overwritten(torchkb, edit):
    Path("a.csv").write_text(SHEET)
    torchkb("next a.csv -o plate.xlsx")
    torchkb("next a.csv -o plate.xlsx")
    edit(book := openpyxl.load_workbook("plate.xlsx"))
    book.save("plate.xlsx")
    saved = Path("plate.xlsx").read_bytes()
    assert "--force" in torchkb("next a.csv -o plate.xlsx", fails=True).err
    assert Path("plate.xlsx").read_bytes() == saved


def test_a_list_of_candidates_is_no_plate(torchkb):
    Path("a.csv").write_text(SHEET)
    Path("b.csv").write_text("x,success\n5,\n")
    assert "--force" in torchkb("next a.csv -o b.csv", fails=True).err


def test_a_failed_write_leaves_the_old_file(torchkb, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError("No space left on device")

    Path("a.csv").write_text(SHEET)
    Path("b.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert "No space" in torchkb("next a.csv -o b.csv --force", fails=True).err
    assert Path("b.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["a.csv", "b.csv"]


def column(name, place=0):
    return [row[place] for row in csv.reader(Path(name).read_text("utf-8").splitlines())][1:]


def test_a_plate_that_is_still_blank_is_under_way(torchkb):
    Path("a.csv").write_text("x,success\n0,0\n9,1\n" + "".join(f"{x},\n" for x in range(1, 9)))
    torchkb("next a.csv -n 3 -o one.csv")
    assert "3 blank rows taken to be under way" in torchkb("next a.csv one.csv -n 3 -o two.csv").out
    torchkb("next a.csv one.csv two.csv -o three.csv")
    assert sorted(column("one.csv") + column("two.csv") + column("three.csv")) == [*"12345678"]
    assert "under way" in torchkb("next a.csv one.csv two.csv three.csv", fails=True).err
    assert "Try next, 3 rows" in torchkb("next one.csv").out


def test_signs_as_levels_match_when_a_csv_plate_comes_back_as_xlsx(torchkb):
    Path("a.csv").write_text("salt,heat,success\n+,+,1\n+,-,0\n-,+,\n-,-,\n")
    torchkb("next a.csv -n 1 -o b.csv")
    header, row = csv.reader(Path("b.csv").read_text().splitlines())
    book = openpyxl.Workbook()
    book.active.append(header)
    book.active.append([*row[:2], 1])
    book.save("b.xlsx")
    assert "3 of 4 settings" in torchkb("next a.csv b.xlsx -n 1").out


@pytest.mark.parametrize(
    ("label", "cause"),
    [("x" * 131_073, "over 32,767 characters"), ("a\uffff", "U+FFFF"), ("a\x01", "U+0001")],
    ids=["long", "no character", "control"],
)
def test_a_label_that_xlsx_cannot_hold_is_refused_and_csv_keeps_it(torchkb, label, cause):
    Path("a.csv").write_text(f"x,success\nb,1\nc,0\n{label},\n", "utf-8")
    limit = csv.field_size_limit()
    assert cause in torchkb("next a.csv -o b.xlsx", fails=True).err
    assert not Path("b.xlsx").exists()
    torchkb("next a.csv -o b.csv")
    assert Path("b.csv").read_text("utf-8").splitlines()[1].split(",")[0] == label
    assert csv.field_size_limit() == limit


def test_a_terminal_that_lacks_a_letter_stops_nothing(torchkb, monkeypatch):
    Path("a.csv").write_text("phase,success\nb,1\nc,0\nα-Fe,\n", "utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
        torchkb("next a.csv -o b.csv")
    assert column("b.csv") == ["α-Fe"]


def test_a_blank_row_that_breaks_a_constraint_is_named_and_passed_over(torchkb):
    Path("space.toml").write_text(
        "".join(f"{name} = {{ low = 0, high = 100 }}\n" for name in "abc")
        + "constraints = [{ weights = { a = 1, b = 1, c = 1 }, lower = 100, upper = 100 }]"
    )
    Path("a.csv").write_text("a,b,c,success\n33.3,33.3,33.3,\n20,30,50,\n")
    ended = torchkb("next a.csv --space space.toml -n 2")
    assert "row 2 of a.csv breaks a constraint" in ended.err
    assert "1 blank row taken to be under way" in ended.out


def test_a_narrow_log_range_gets_enough_digits(torchkb):
    Path("space.toml").write_text("x = { low = 1000, high = 1001, log = true }")
    torchkb("next --space space.toml --trials 50 --batch day -n 4 -o a.csv")
    assert len({*column("a.csv")}) == 4
    assert Path("a.csv").read_text().startswith("x,day,success,predicted_rate")

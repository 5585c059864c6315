"""Workbooks as people keep them: the clean file's reading, or a message that names the cause."""

import datetime
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.worksheet.worksheet import Worksheet

from torchkb.cli.experiments.load import read_experiment
from torchkb.cli.options import Options

HEADER = ["base", "heat", "time", "grew"]
ROWS = [["KOH", 40, 1.5, 1], ["KOH", 60, 2, 0], ["DBU", 40, 26, 1], ["DBU", 80, 2, None]]
CLEAN = [HEADER, *ROWS]


def save(rows, merged=(), hidden=(), formats=None, name="a.xlsx"):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for span in merged:
        book.active.merge_cells(span)
    for number in hidden:
        book.active.row_dimensions[number].hidden = True
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.save(name)


def changed(row, column, value):
    rows = [[*own] for own in CLEAN]
    rows[row][column] = value
    return rows


def reading():
    experiment, messages = read_experiment([Path("a.xlsx")], Options(outcome="grew"))
    return experiment.settings, experiment.outcomes.counts, " ".join(messages)


def assert_clean(warning=""):
    settings, counts, messages = reading()
    assert settings == [dict(zip(HEADER[:3], row, strict=False)) for row in ROWS]
    assert counts == {0: (1, 1), 1: (0, 1), 2: (1, 1)}
    assert re.search(warning, messages) if warning else not messages


HOURS = [[base, heat, datetime.timedelta(hours=time), grew] for base, heat, time, grew in ROWS]
SUMMARY = "sum up others.* row 6"
SAME = {
    "a merged input": ({"rows": CLEAN, "merged": ["A2:A3", "A4:A5"]}, ""),
    "a merged title": ({"rows": [["Screen 4"], *CLEAN], "merged": ["A1:D1"]}, ""),
    "headings above": ({"rows": [["Recipe", None, None, "Result"], *CLEAN]}, ""),
    "units below": ({"rows": [HEADER, [None, "°C", "h"], *ROWS]}, "Row 2 .* header"),
    "one unit below": ({"rows": [HEADER, [None, "°C"], *ROWS]}, "Row 2 .* header"),
    "a merged header": (
        {
            "rows": [["base", "Conditions", None, "grew"], [None, "heat", "time"], *ROWS],
            "merged": ["A1:A2", "B1:C1", "D1:D2"],
        },
        "Row 2 .* header",
    ),
    "a tall header": ({"rows": [HEADER, [], *ROWS], "merged": ["A1:A2", "D1:D2"]}, ""),
    "a mean with gaps": ({"rows": [*CLEAN, ["Mean", None, None, 0.67]]}, SUMMARY),
    "a rounded average": ({"rows": [*CLEAN, ["Average:", 55, 7.9, 0.67]]}, SUMMARY),
    "two summaries": ({"rows": [*CLEAN, ["Max", 80, 26, 1], ["Min", 40, 1.5, 0]]}, "row 6, 7"),
    "a mean by formula": ({"rows": [*CLEAN, ["Mean", None, None, "=AVERAGE(D2:D5)"]]}, SUMMARY),
    "a subtotal": ({"rows": [*CLEAN[:3], ["KOH Total", None, None, 1], *CLEAN[3:]]}, "row 4"),
    "a hidden candidate": ({"rows": [*CLEAN, ["TEA", 9, 9]], "hidden": [6]}, "Hidden.*left out"),
    "a hidden result": ({"rows": CLEAN, "hidden": [2]}, "Hidden.*still count: row 2"),
    "durations": (
        {"rows": [HEADER, *HOURS], "formats": {"C2": "h:mm", "C4": "h:mm"}},
        "read as hours",
    ),
    "#N/A for untried": ({"rows": changed(4, 3, "#N/A")}, ""),
}


@pytest.mark.parametrize(("book", "warning"), SAME.values(), ids=SAME)
def test_a_kept_workbook_reads_as_the_clean_one(torchkb, book, warning):
    save(**book)
    assert_clean(warning)


def test_a_far_formatted_cell_costs_no_other_cells(torchkb, monkeypatch):
    save(CLEAN, formats={"Z1048576": "0.00"})
    get, asked = Worksheet._get_cell, []

    def counting(page, row, column):
        asked.append(row)
        assert len(asked) < 1000
        return get(page, row, column)

    monkeypatch.setattr(Worksheet, "_get_cell", counting)
    assert_clean()


def test_a_formula_is_read_by_its_saved_value_which_may_be_empty(torchkb):
    save([*changed(1, 3, "=1")[:4], changed(4, 3, '=""')[4]], name="unsaved.xlsx")
    with zipfile.ZipFile("unsaved.xlsx") as old, zipfile.ZipFile("a.xlsx", "w") as new:
        for name in old.namelist():
            text = re.sub(r"<f>1</f>(<v ?/>|<v></v>)", "<f>1</f><v>1</v>", old.read(name).decode())
            new.writestr(name, text.replace('<c r="D5"', '<c r="D5" t="str"'))
    assert_clean()


def test_settings_may_be_named_like_summaries(torchkb):
    rows = [
        ["cls", 40, 1, 1],
        ["first", 60, 2, 0],
        ["mean", 40, 1, 1],
        ["max", 60, 1],
        ["sum", 5, 5],
    ]
    save([HEADER, *rows])
    assert [setting["base"] for setting in reading()[0]] == [row[0] for row in rows]


REFUSED = {
    "row 3 .*'grew'.* merged": ({"rows": CLEAN, "merged": ["D2:D3"]}, ""),
    "row 2 .*'#REF!'.* formula's error": ({"rows": changed(1, 3, "#REF!")}, "--success 1"),
    "row 2 .*'#DIV/0!'.* formula's error": ({"rows": changed(1, 3, "#DIV/0!")}, "--at-least 1"),
    "row 3 .*'base' is '#N/A'.* formula's error": ({"rows": changed(2, 0, "#N/A")}, ""),
    "row 5 .*'=B5/2'.* no saved value": ({"rows": changed(4, 3, "=B5/2")}, ""),
    "row 2 .*'base'.* no saved value": ({"rows": changed(1, 0, "=A3")}, ""),
    "row 2 .*'heat' is 'n.d.'": ({"rows": changed(1, 1, "n.d.")[:2] + ROWS}, ""),
    "several columns.* first, second": (
        {"rows": [["x", "grew"], [None, "first", "second"], [1, 1, 0]], "merged": ["B1:C1"]},
        "",
    ),
    "percentages.* pass 0.5": (
        {"rows": [["x", "grew"], [1, 0.78]], "formats": {"B2": "0%"}},
        "--at-least 50",
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_workbook_in_doubt_is_refused_with_its_cause(torchkb, cause):
    book, flags = REFUSED[cause]
    save(**book)
    assert re.search(cause, torchkb(f"next a.xlsx --outcome grew {flags}", fails=True).err)


def test_a_plate_keeps_percentages_and_durations(torchkb):
    rows = [[0.05, datetime.time(1, 30), 1], [0.1, datetime.time(2), 0], [0.2, datetime.time(3)]]
    save([["load", "time", "success"], *rows], formats=dict.fromkeys(["A2", "A3", "A4"], "0%"))
    torchkb("next a.xlsx -o b.xlsx")
    load, time, *_ = openpyxl.load_workbook("b.xlsx").active[2]
    assert (load.value, load.number_format, time.value) == (0.2, "0%", datetime.time(3))

    assert "5% is 0.05" in torchkb("next a.xlsx -o b.csv").err
    Path("b.csv").write_text(Path("b.csv").read_text().replace(":00,,", ":00,1,"))
    assert "3 of 3 settings" in torchkb("next a.xlsx b.csv --repeat -n 1").out

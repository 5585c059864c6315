"""Sheets as people save them: the clean file's reading, or a message that names the cause."""

import csv
import datetime
import re
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchkb.cli.experiments.candidate_experiment import CandidateExperiment
from torchkb.cli.options import Options
from torchkb.cli.sheets.sheet import Sheet, read_sheets, write_sheet

CLEAN = """\
day,base,conc,rpm,grew
2024-03-01,KOH,0.5,800,1
2024-03-02,KOH,0.25,1200,0
2024-03-02,éther,0.5,1200,1
2024-03-04,éther,0.25,800,
2024-03-04,KOH,0.125,2400,
"""
RESULTS = [
    ({"base": "koh", "conc": 0.5, "rpm": 800}, 1, 1),
    ({"base": "koh", "conc": 0.25, "rpm": 1200}, 0, 1),
    ({"base": "éther", "conc": 0.5, "rpm": 1200}, 1, 1),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def words(yes, no):
    return CLEAN.replace(",1\n", f",{yes}\n").replace(",0\n", f",{no}\n")


def dates(spelling):
    return re.sub(r"2024-03-0(\d)", spelling, CLEAN)


def results(path, **flags):
    options = Options(outcome="grew", **flags)
    screen = CandidateExperiment(read_sheets([path], options), options)
    study = screen.study(screen.tried)
    assert study.domain.rows == 5
    return [
        ({n.lower(): v.lower() if n.lower() == "base" else v for n, v in r.params.items()}, *counts)
        for r in study.history
        for counts in [(r.successes, r.trials)]
    ]


SAME = {
    "clean": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "colons": (CLEAN.replace(",", ":"), {"sep": ":"}),
    "spaces between": (re.sub(r"([a-zéA-Z]+)", r'"\1"', CLEAN).replace(",", " "), {"sep": " "}),
    "units": (CLEAN.replace("\n", "\n,,M,1/min,\n", 1), {}),
    "a mean": (CLEAN + "Mean,,0.325,1280,0.67\n", {}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "decimal commas": (GERMAN, {"decimal": ","}),
    "thousands": (GERMAN.replace("1200", "1.200"), {"decimal": ",", "thousands": "."}),
    "percent": (re.sub(r"(0\.\d+)", r"\1%", CLEAN), {}),
    "full-width digits": (CLEAN.replace("0.25", "０．２５"), {}),
    "two spellings": (CLEAN.replace("0.5,8", "0.50,8"), {}),
    "upper case": (CLEAN.upper(), {}),
    "mixed case": (CLEAN.replace("KOH", "koh ", 1), {}),
    "slashed dates": (dates(r"3/\1/24"), {}),
    "dotted dates": (dates(r"0\1.03.2024 10:00"), {}),
    "worded dates": (dates(r'"March \1, 2024"'), {}),
    "yes and no": (words("Yes", "no"), {}),
    "TRUE and FALSE": (words("TRUE", "FALSE"), {}),
    "own words": (words("Crystal", "oil"), {"success": ("crystal",)}),
    "a measure": (words("50", "49.9"), {"at_least": 50}),
    "a ceiling": (words("-3", "2"), {"at_most": 0}),
    "NA": (CLEAN.replace(",\n", ",NA\n"), {}),
    "short rows": (CLEAN.replace(",\n", "\n"), {}),
    "empty rows": (CLEAN.replace("\n", "\n\n,,,,\n"), {}),
    "a title": ("Screen 4; March\nOutcome:,grew\n\n" + CLEAN, {}),
    "totals": (CLEAN + "Total,,,,2\n", {}),
    "BOM and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "cp1252": (CLEAN, {"encoding": "cp1252"}),
}


@pytest.mark.parametrize(("text", "flags"), SAME.values(), ids=SAME)
def test_a_variant_gives_the_same_results(tmp_path, text, flags):
    (path := tmp_path / "a.csv").write_bytes(text.encode(flags.get("encoding", "utf-8")))
    assert results(path, **flags) == RESULTS


def test_a_workbook_gives_the_same_results(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    page = book.create_sheet("data")
    page.append(["A title"])
    header, *rows = csv.reader(CLEAN.splitlines())
    page.append(header)
    for day, base, conc, rpm, grew in rows:
        day = datetime.date.fromisoformat(day)
        page.append([day, base, float(conc), rpm, grew == "1" if grew else None])
    book.save(path := tmp_path / "a.xlsx")
    assert results(path) == RESULTS

    book.copy_worksheet(page)
    book.save(path)
    with pytest.raises(ValueError, match="--worksheet"):
        results(path)
    assert results(path, worksheet="DATA") == RESULTS


REFUSED = {
    r"row 2 of a.csv, 'conc' is '0,5'.*--decimal": GERMAN,
    r"row 3 .*'1\.200'.*--thousands": CLEAN.replace(",", ";").replace("1200", "1.200"),
    r"Row 2 of a.csv has 6 cells": CLEAN.replace(".", ","),
    r"row 3 .*'conc' is 'n\.d\.'.*--labels": CLEAN.replace("0.25", "n.d.", 1),
    r"row 2 .*'base' is blank": CLEAN.replace("KOH", "", 1),
    r"row 3 .*% sign": CLEAN.replace("0.5,", "50%,"),
    r"row 2 .*'63'.*--at-least": words(63, 0),
    r"row 2 .*'0\.5'.*--fractional": words(0.5, 0),
    r"row 3 .*'none'.*--success": words(1, "none"),
    r"Two columns .* 'base'": CLEAN.replace("rpm", "Base"),
    r"no column 'grew', only day, base": CLEAN.replace("grew", "grown"),
    r"Row 2 .* stray quote": CLEAN.replace("KOH", '"KOH', 1),
    r"row 2 .*'trials' is blank": "x,grew,trials\na,3,\n",
    r"row 2 .*0 to the row's 2 trials": "x,grew,trials\na,3,2\n",
    r"row 2 .*'yes'.*count": "x,grew,trials\na,yes,20\n",
    r"--sep ' ' for spaces": '"x" "grew"\n"a" 1\n',
    r"no column 'grew', only x, y\.": '"x";"y"\n"a";1\n',
    r"no rows": "x,grew\n",
    r"No column is left": "grew\n1\n",
    r"is empty": "\n",
    r"not utf-8 .*--encoding": CLEAN.encode("cp1252"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_sheet_in_doubt_is_refused_in_one_line(torchkb, cause):
    content = REFUSED[cause]
    Path("a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    (line,) = torchkb("next a.csv --outcome grew -o b.csv", fails=True).err.splitlines()
    assert re.search(cause, line)
    assert not Path("b.csv").exists()


@given(
    st.lists(st.text("=+-@' 1.,;\"\n\tAé(", min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from([".csv", ".tsv", ".xlsx"]),
)
def test_text_is_never_a_formula_and_reads_back(tmp_path_factory, texts, suffix):
    path = tmp_path_factory.getbasetemp() / f"written{suffix}"
    write_sheet(path, [["=x", "success"], *([text, None] for text in texts)], Sheet(), Options())
    assert read_sheets([path], Options()).columns["=x"] == texts
    if suffix == ".xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}
        return
    with path.open(newline="", encoding="utf-8") as file:
        for cell, _ in csv.reader(file, delimiter="\t" if suffix == ".tsv" else ","):
            assert cell[0] not in "=+-@" or re.fullmatch(r"[-+][1.,]+", cell)

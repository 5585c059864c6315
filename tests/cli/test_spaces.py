"""Steps, periodic numbers and conditions in a TOML space."""

import csv
import sys
from pathlib import Path

from torchkb import Study
from torchkb.cli.commands.program import without_options

SPACE = """
momentum = { low = 0, high = 0.9, step = 0.1, when = { solver = "sgd" } }
solver = { choices = ["sgd", "adam"], start = "adam" }
angle = { low = 0, high = 360, periodic = true, start = 10 }
"""
LOG = """solver,momentum,angle,wins,games
sgd,0.25,350,18,20
sgd,0.8,370,12,20
sgd,0.5,180,2,20
sgd,-0.03,90,7,20
adam,,20,9,20
adam,n/a,200,1,20
adam,0.9,20,8,20
sgd,0.35,30,,
"""
FLAGS = "log.csv --outcome wins --trials games --space space.toml"


def test_next_and_report_read_blanks_and_write_them(torchkb):
    Path("space.toml").write_text(SPACE)
    Path("log.csv").write_text(LOG)
    ended = torchkb(f"next {FLAGS} -n 8 --control solver=adam -o more.csv")
    assert "in steps of 0.1, when 'solver' is 'sgd'" in ended.out
    assert "between two steps" in ended.err
    assert "'angle' is" not in ended.err  # 370 is 10, and not outside the space.
    rows = [*csv.DictReader(Path("more.csv").read_text("utf-8-sig").splitlines())]
    assert {row["solver"] for row in rows} == {"sgd", "adam"}
    for row in rows:
        assert (row["momentum"] == "") == (row["solver"] == "adam")
        assert len(row["momentum"]) <= 3
    torchkb(f"report more.csv {FLAGS} -o report.html")
    assert "momentum" in Path("report.html").read_text()
    Path("log.csv").write_text(LOG.replace("0.8", ""))
    assert "'momentum'" in torchkb(f"next {FLAGS}", fails=True).err


def test_run_leaves_out_the_option_of_an_inactive_parameter(torchkb):
    Path("space.toml").write_text(SPACE)
    script = "import sys; assert len(sys.argv) == (5 if sys.argv[1] == 'sgd' else 3); print(1)"
    words = sys.executable, "-Sc", script, "{solver}", "{angle}", "--momentum", "{momentum}"
    torchkb("run space.toml --budget 5 --storage run.db --seed 0 --", *words)
    history = Study(storage="run.db").history
    assert {(r.params["solver"], r.status) for r in history} == {("sgd", "done"), ("adam", "done")}
    command = ["go", "-x{x}", "x={x}", "--y={y}", "{x}", "sh {x} {y}"]
    assert without_options(command, ["x"]) == ["go", "--y={y}", "{x}", "sh {x} {y}"]


def test_only_values_in_a_constraint_keep_all_their_digits(torchkb):
    ranges = "".join(f"{name} = {{ low = 0, high = 1 }}\n" for name in "abc")
    mixture = "constraints = [{ weights = { a = 1, b = 3 }, lower = 1, upper = 1 }]"
    Path("space.toml").write_text(ranges + mixture)
    torchkb("next --space space.toml -n 3 -o first.csv")
    for row in csv.DictReader(Path("first.csv").read_text("utf-8-sig").splitlines()):
        assert abs(float(row["a"]) + 3 * float(row["b"]) - 1) < 1e-9
        assert len(row["c"]) <= 5


def test_a_condition_that_cannot_hold_names_the_file(torchkb):
    Path("space.toml").write_text(SPACE.replace('solver = "sgd"', 'solver = "sdg"'))
    error = torchkb("next --outcome wins --space space.toml", fails=True).err
    assert "In space.toml: In the condition of 'momentum', 'solver' must be one of" in error

"""The ways to write results."""

import re
from pathlib import Path

import pytest

from torchkb.cli.experiments.load import read_experiment
from torchkb.cli.options import Options

SAME = {
    "a constant": ("won\nA,510\nB,125", {"trials": "1000"}),
    "a column named by a number": ("won,7\nA,510,1000\nB,125,1000", {"trials": "7"}),
    "losses": ("won,lost\nA,510,490\nB,125,875", {"losses": "lost"}),
    "losses and draws": ("won,l,d\nA,400,380,220\nB,0,750,250", {"losses": "l", "draws": "d"}),
    "draws in a total": ("won,d,trials\nA,500,20,1000\nB,125,0,1000", {"draws": "d"}),
    "shares": ("won,n\nA,.51,1000\nB,.125,1000", {"shares": True, "trials": "n"}),
    "percent signs": ("won\nA,51%\nB,12.5%", {"shares": True, "trials": "1000"}),
    "bare percentages": ("won\nA,51\nB,12.5", {"shares": True, "trials": "1000"}),
}


@pytest.mark.parametrize(("text", "flags"), SAME.values(), ids=SAME)
def test_counts_in_any_form(tmp_path, text, flags):
    (path := tmp_path / "a.csv").write_text(f"arm,{text}\nC")
    experiment, _ = read_experiment([path], Options(outcome="won", **flags))
    assert experiment.outcomes.counts == {0: (510, 1000), 1: (125, 1000)}
    assert experiment.outcomes.usual_trials == 1000
    assert [*experiment.inputs] == ["arm"]


def test_small_percentages_are_known_by_their_name(tmp_path):
    (path := tmp_path / "a.csv").write_text("arm,rate (%),trials\nA,0.5,1000\nB,0.7,1000")
    experiment, _ = read_experiment([path], Options(outcome="rate (%)", shares=True))
    assert experiment.outcomes.counts == {0: (5, 1000), 1: (7, 1000)}


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("won,games\nA,.51,1000\nB,.5,1000", "--trials games --fractional", "row 2 .*--shares"),
        ("won,games\nA,51%,1000", "--trials games", "row 2 .*--shares"),
        ("won\nA,.5", "--shares", "number of trials is missing"),
        ("won\nA,120", "--shares --trials 10", "row 2 .*share runs from"),
        ("won\nA,11", "--trials 10", "row's 10 trials"),
        ("won\nA,1", "--trials 2.5", "whole number"),
        ("won,lost\nA,3,", "--losses lost", "row 2 .*'lost' is blank"),
        ("won,lost\nA,3,-1", "--losses lost", "row 2 .*'lost'.*whole number"),
        ("won,lost,trials\nA,3,4,10", "--losses lost", "7 trials, not 10"),
        ("won\nA,3", "--losses won", "two different counts"),
        ("won,pure\nA,3,4", "--at-least 1 --outcome pure --at-most 5", "--outcome is given twice"),
        ("won\nA,3", "--at-least 1 --at-least 2", "--at-least is given twice"),
    ],
)
def test_results_in_doubt_are_refused(torchkb, text, flags, cause):
    Path("a.csv").write_text(f"arm,{text}")
    assert re.search(cause, torchkb(f"next a.csv --outcome won {flags}", fails=True).err)


def test_a_plate_leaves_wins_losses_and_draws_blank(torchkb):
    Path("a.csv").write_text("arm,w,l,d\nA,9,1,1\nB,1,9,1\n")
    out = torchkb("next a.csv --outcome w --losses l --draws d --each 50 -n 1 -o b.csv").out
    assert "1 row of 50 trials" in out
    assert Path("b.csv").read_text().splitlines()[1][1:].startswith(",,,,0.")


def test_a_result_is_not_taken_for_the_header(torchkb):
    Path("a.csv").write_text("base,result\nKOH,failure\nDBU,success\nTEA,failure\nDMAP,\n")
    assert re.search("row 3 .*--outcome .* base, result", torchkb("next a.csv", fails=True).err)
    assert "3 of 4 settings" in torchkb("next a.csv --outcome result").out


@pytest.mark.parametrize(("limit", "sign"), [("--at-least 90", 1), ("--at-most -90", -1)])
def test_values_point_the_way_before_any_success(torchkb, limit, sign):
    yields = {"A": 5, "B": 10, "C": 70, "D": 15}
    rows = [f"{name},{x},{sign * (y + x)}" for name, y in yields.items() for x in (1, 2, 4, 5)]
    Path("a.csv").write_text("\n".join(["ligand,x,y", *rows, *(f"{name},3," for name in yields)]))
    torchkb(f"next a.csv --outcome y {limit} -n 4 -o b.csv")
    plate = [line.split(",") for line in Path("b.csv").read_text().splitlines()[1:]]
    rates = {row[0]: float(row[3]) for row in plate}
    assert plate[0][0] == "C"
    assert rates["C"] > 1.5 * max(rates[name] for name in "ABD")  # By yes or no, all are alike.


def test_a_measure_may_have_two_limits(torchkb):
    Path("a.csv").write_text("x,ph\n1,5\n2,7\n3,9\n4,\n")
    out = torchkb("next a.csv --outcome ph --at-least 6 --at-most 8").out
    assert "1 success in 3 trials" in out


@pytest.mark.parametrize("first", ["A,success", "[Na+].[OH-],", "none at all,"])
def test_an_unusual_first_row_is_not_taken_for_a_second_header(tmp_path, first):
    (path := tmp_path / "a.csv").write_text(f"x,success\n{first}\n1,failure\n2,failure\n")
    assert len(read_experiment([path], Options(labels=("x",)))[0].settings) == 3

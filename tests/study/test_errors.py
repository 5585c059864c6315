"""Calls that give no result keep the search away from where they gather, and only from there."""

import itertools
import math
import random

import pandas as pd
import pytest
import torch
from scipy.stats import betabinom

from torchkb import BernoulliGP, Choice, Integer, Real, Study
from torchkb.engine.clusters import log_bayes_factor
from torchkb.engine.policy.strategies import NAMES

pytestmark = pytest.mark.filterwarnings("ignore:The objective raised")
LINE = {"x": Real(0, 1)}


def hill(x, peak):
    return 0.05 + 0.85 * math.exp(-(((x - peak) / 0.2) ** 2))


def play(study, rounds, rate, is_illegal, **scope):
    """Runs of 20 trials. Returns which of them were illegal."""
    illegal = []
    for _ in range(rounds):
        (s,) = study.ask(trials=20, **scope)
        illegal.append(is_illegal(s))
        if illegal[-1]:
            study.cancel(s, error="illegal")
        else:
            study.tell(s, round(20 * rate(s.params)))
    return illegal


def rising(**options):
    """The rate rises with x, and all beyond 0.7 crashes."""
    study = Study(LINE, seed=0, **options)
    study.tell([{"x": i / 20} for i in range(14)], list(range(2, 16)), 20)
    for x in (0.75, 0.8, 0.85, 0.9, 1.0):
        study.cancel(*study.ask(fixed={"x": x}), error="crash")
    return study


def test_a_crashing_slab_costs_few_calls_and_is_not_recommended():
    study, luck = Study(LINE, seed=1), random.Random(1)

    def objective(params):
        if params["x"] > 0.9:
            raise OverflowError
        return luck.random() < hill(params["x"], 0.3)

    study.optimize(objective, 50, progress=False)
    assert 1 <= len(study.history) - 50 <= 6
    assert abs(study.best().params["x"] - 0.3) < 0.12


def test_an_illegal_corner_is_left_and_the_answer_is_beside_it():
    study = Study({"x": Real(0, 1), "y": Real(0, 1)}, seed=0)
    illegal = play(
        study, 45, lambda p: 0.4 * (p["x"] + p["y"]), lambda s: min(s.params.values()) > 0.8
    )
    assert sum(illegal[:25]) >= 2
    assert sum(illegal[25:]) <= 4
    for found in study.top(3):
        assert min(found.params.values()) <= 0.8
    assert sum(study.best().params.values()) > 1.6


def test_a_run_that_begins_among_errors_finds_its_way_out():
    study = Study({"x": Real(0, 1), "y": Real(0, 1)}, seed=0, start={"x": 0.5, "y": 0.5})
    illegal = play(
        study, 12, lambda p: 0.5, lambda s: math.dist(s.params.values(), (0.5, 0.5)) < 0.4
    )
    assert illegal.index(False) <= 4
    assert math.dist(study.best().params.values(), (0.5, 0.5)) >= 0.4


@pytest.mark.parametrize("kind", ["rows", "labels", "integers", "choices"])
def test_the_one_setting_that_always_crashes_is_given_up(kind):
    domain = {
        "rows": {"candidates": pd.DataFrame({"n": range(11)})},
        "labels": {"candidates": pd.DataFrame({"n": list("01234567")})},
        "integers": {"space": {"n": Integer(0, 10)}},
        "choices": {"space": {"n": Choice(range(8))}},
    }[kind]
    study = Study(seed=0, **domain)
    illegal = play(
        study, 30, lambda p: hill(int(p["n"]) / 10, 0.6), lambda s: int(s.params["n"]) == 6
    )
    assert sum(illegal) <= 5
    assert int(study.best().params["n"]) in (5, 7)


@pytest.mark.parametrize("name", sorted({*NAMES} - {"discover", "threshold"}))
def test_every_strategy_keeps_within_the_fence(name):
    study = rising(acquisition=name)
    assert all(s.params["x"] < 0.75 for s in study.ask(3))
    assert 0.5 < study.best().params["x"] <= 0.7


def test_a_plain_cancel_teaches_nothing_and_fits_nothing():
    study = Study(LINE, seed=0)
    study.tell([{"x": i / 20} for i in range(14)], list(range(2, 16)), 20)
    for _ in range(5):
        (s,) = study.ask(fixed={"x": 0.9})
        study.cancel(s)
    assert study.ask()[0].params["x"] > 0.75
    assert not study._synced.engine().feasibility._fits


@pytest.mark.parametrize("share", [0.1, 0.4])
def test_errors_at_random_do_not_bar_the_peak(share):
    study, faults = Study(LINE, seed=0), random.Random(3)
    illegal = play(study, 45, lambda p: hill(p["x"], 0.7), lambda s: faults.random() < share)
    assert sum(illegal) >= 3
    assert sum(abs(r.params["x"] - 0.7) < 0.1 for r in study.history[-15:]) >= 12
    assert abs(study.best().params["x"] - 0.7) < 0.05


def test_an_unlucky_row_is_tried_again():
    study, tries = Study({"n": Choice(range(3))}, seed=0), itertools.count()
    faults = itertools.cycle([False] * 5 + [True])

    def is_lost(s):
        return next(tries) < 2 if s.params["n"] == 2 else next(faults)

    play(study, 40, lambda p: 0.2 + 0.3 * p["n"], is_lost)
    assert study.best().params == {"n": 2}


def test_the_fence_never_leaves_nothing():
    study = rising()
    assert study.ask(fixed={"x": 0.9})[0].params == study.best(fixed={"x": 0.9}).params
    screen = Study(candidates=pd.DataFrame({"n": range(12)}), acquisition="discover", seed=0)
    screen.tell([0, 1, 2, 3, 4], [0, 0, 1, 1, 1])
    for row in (9, 10, 11):
        screen.cancel(*screen.ask(among=[row]), error="crash")
    assert sorted(s.index for s in screen.ask(7)) == list(range(5, 12))


def test_errors_in_one_context_bar_nothing_in_another():
    study = Study(LINE, context={"load": Choice(["light", "heavy"])}, seed=0)
    grid = [{"x": i / 10} for i in range(11)]
    study.tell(grid, list(range(4, 15)), 20, context={"load": "light"})
    study.tell(grid[:6], list(range(4, 10)), 20, context={"load": "heavy"})
    for fixed in grid[7:] * 2:
        study.cancel(*study.ask(fixed=fixed, context={"load": "heavy"}), error="stall")
    assert study.ask(context={"load": "heavy"})[0].params["x"] < 0.7
    assert study.best(context={"load": "light"}).params["x"] > 0.85
    with pytest.warns(UserWarning, match="Errors have changed the answer"):
        assert study.best().params["x"] < 0.7


def test_a_resumed_run_is_exact_and_no_fit_holds_the_file(tmp_path, monkeypatch):
    def rounds(study, count):
        play(study, count, lambda p: 0.8 * p["x"], lambda s: s.params["x"] > 0.7)

    unbroken, fit, fits = Study(LINE, seed=0), BernoulliGP.fit, []
    rounds(unbroken, 18)
    assert sum(record.status == "error" for record in unbroken.history) >= 2
    other = Study(LINE, seed=0, storage=tmp_path / "s.db")

    def watched(model):
        with other._synced.ledger(write=True):
            fits.append(model)
        return fit(model)

    monkeypatch.setattr(BernoulliGP, "fit", watched)
    for count in (8, 1, 5, 4):
        rounds(study := Study(storage=tmp_path / "s.db"), count)
        study.best()
    assert fits
    assert study.history == unbroken.history


def test_a_mended_error_can_be_retracted():
    study = rising()
    assert study.ask()[0].params["x"] < 0.75
    study.retract([record for record in study.history if record.status == "error"])
    assert study.ask()[0].params["x"] > 0.75


def test_a_broken_objective_does_not_fence_the_next_run_in():
    study = Study(LINE, seed=0)
    with pytest.raises(KeyError):
        study.optimize(lambda params: params["y"], 10, max_errors=4, progress=False)
    assert not len(study._synced.engine().feasibility.errors)


def test_the_scan_against_scipy():
    results = torch.linspace(0, 0.6, 20, dtype=torch.float64).unsqueeze(-1)
    errors = results.new_tensor([[0.9], [0.95], [1.0], [0.1]])

    def sequence(k, n, *prior):
        return betabinom.logpmf(k, n, *prior) - math.log(math.comb(n, k))

    expected = sequence(3, 3, 1, 0.3) + sequence(1, 21, 1, 4) - sequence(4, 24, 1, 4)
    assert log_bayes_factor(results, errors) == pytest.approx(expected)

"""A search whose scale follows the data, and a start that is measured and is no trap."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from torch.testing import assert_close

from benchmarks.problems.boxes import Coin, draw_problem, draw_start
from torchkb import BernoulliGP, Choice, Linear, Real, Study

NAMES = [*"abcdef"]
CUBE = dict.fromkeys(NAMES, Real(0, 1))
PEAK = np.array([0.2, 0.7, 0.4, 0.85, 0.5, 0.3])


def narrow(x, width=0.04):
    return expit(1.5 - (((np.asarray(x) - PEAK) / width) ** 2).sum(-1) / 2)


def play(study, rate, runs, trials=10, seed=0):
    """The rates of the settings that were played."""
    random, rates = np.random.default_rng(seed), []
    for _ in range(runs):
        (asked,) = study.ask(trials=trials)
        rates.append(rate([*asked.params.values()]))
        study.tell(asked, random.binomial(trials, rates[-1]))
    return np.array(rates)


def around_the_peak(seed=0):
    """Results at every distance from it."""
    random = np.random.default_rng(seed)
    X = (PEAK + random.normal(size=(80, 6)) * np.geomspace(0.01, 0.4, 80)[:, None]).clip(0, 1)
    return X, random.binomial(20, narrow(X))


def window_of(model):
    low, _, high = model.model.prior.effects.window.unbind(-2)
    return (high - low).amax(-1)


def test_it_climbs_a_peak_far_narrower_than_the_box():
    start = dict(zip(NAMES, PEAK + 0.035, strict=True))
    study = Study(CUBE, seed=0, start=start)
    rates, best = play(study, narrow, 110), study.best()
    reached, before = narrow([*best.params.values()]), narrow([*start.values()])
    assert reached > before + 0.25
    assert best.lower - 0.05 < reached < best.upper + 0.05
    assert rates[-30:].mean() > before
    assert "drift" not in [finding.kind for finding in study.check()]


def test_the_model_holds_a_narrow_peak_and_leaves_a_wide_one_alone():
    X, successes = around_the_peak()
    model, probes = BernoulliGP(X, successes, 20).fit(), PEAK + np.outer([0, 0.03, 0.1], np.ones(6))
    assert window_of(model) < 0.3
    assert model.predict(probes).mean.tolist() == pytest.approx(narrow(probes), abs=0.08)
    X = np.random.default_rng(0).random((80, 6))
    wide = np.random.default_rng(1).binomial(20, expit(1 + X @ [2, -1, 1, 0, 0, -2]))
    assert window_of(BernoulliGP(X, wide, 20).fit()) == 1


def test_the_window_is_the_same_in_every_entry_point_and_in_any_order():
    (X, successes), probes = around_the_peak(), around_the_peak(1)[0][::8]
    model = BernoulliGP(X, successes, 20).fit()
    expected = model.predict(probes).mean
    study = Study(dict(reversed(CUBE.items())))
    study.tell(pd.DataFrame(X[::-1], columns=NAMES), successes[::-1], 20)
    assert_close(
        study.predict(pd.DataFrame(probes, columns=NAMES)).mean, expected, atol=1e-4, rtol=0
    )
    lowest = BernoulliGP(X, 20 - successes, 20, maximize=False).fit()
    assert_close(1 - lowest.predict(probes).mean, expected, atol=1e-4, rtol=0)
    loaded = BernoulliGP(X, successes, 20)
    loaded.load_state_dict(model.state_dict())
    assert_close(loaded.predict(probes).mean, expected)
    flat = np.full_like(successes, 10)
    both = BernoulliGP(torch.tensor(X).expand(2, -1, -1), np.stack([successes, flat]), 20).fit()
    apart = [window_of(model), window_of(BernoulliGP(X, flat, 20).fit())]
    assert_close(window_of(both), torch.stack(apart))


def test_a_poor_choice_does_not_narrow_the_window():
    random, space = np.random.default_rng(0), {"x": Real(0, 1), "kind": Choice([*"abcd"])}
    frame = pd.DataFrame({"x": random.random(60), "kind": random.choice([*"abcd"], 60)})
    study = Study(space, start={"x": 0.5, "kind": "a"})
    study.tell(frame, random.binomial(20, np.where(frame.kind == "a", 0.7, 0.02)), 20)
    low, _, high = study._synced.engine().tracker.fitted.model.prior.effects.window[:, 0]
    assert high - low >= 0.35


@pytest.mark.parametrize(
    "options",
    [{"constraints": [Linear({"a": 1}, lower=0.8)]}, {"allowed": lambda p: p["a"] >= 0.8}],
)
def test_a_window_with_nothing_allowed_in_it_does_not_stop_the_search(options):
    study, (X, successes) = Study(CUBE, seed=0, **options), around_the_peak()
    study.tell(pd.DataFrame(X, columns=NAMES), successes, 20)
    assert all(asked.params["a"] >= 0.8 - 1e-9 for asked in study.ask(3))


def test_a_start_that_never_succeeds_is_no_trap():
    def rate(x):
        return 0.9 * (0.55 < x[0] < 0.85 and 0.15 < x[1] < 0.6)

    study = Study(CUBE, seed=0, start=dict.fromkeys(NAMES, 0.05))
    play(study, rate, 50, trials=3)
    assert rate([*study.best().params.values()]) == 0.9


def test_the_start_is_run_until_it_is_surely_behind():
    def runs_of_start(rate):
        study = Study(CUBE, seed=0, start=dict.fromkeys(NAMES, 0.3))
        play(study, rate, 50)
        return sum(record.params == study.start for record in study.history), study

    count, study = runs_of_start(lambda x: 0.5 if np.allclose(x, 0.3) else 0.42)
    assert count >= 7
    assert study.best().params == study.start
    assert runs_of_start(lambda x: expit(12 * (x[0] - 0.5)))[0] < 5


def test_a_search_in_a_window_resumes_exactly(tmp_path):
    def objective(params, seed):
        return int(np.random.default_rng(seed).binomial(10, narrow([*params.values()])))

    options = {"seed": 0, "start": dict(zip(NAMES, PEAK + 0.02, strict=True))}
    unbroken = Study(CUBE, **options)
    unbroken.optimize(objective, 250, trials=10, progress=False)
    for budget in (90, 130, 180, 250):
        resumed = Study(CUBE, storage=tmp_path / "study.db", **options)
        resumed.optimize(objective, budget, trials=10, progress=False)
    assert resumed.history == unbroken.history
    assert resumed._synced.engine().tracker.window is not None


@pytest.mark.parametrize("seed", [3, 7])
def test_the_luckiest_run_of_a_factorial_design_is_not_taken_for_a_narrow_peak(seed):
    """Each run is far from all others. A window around one would put the answer 70 Elo back."""
    problem, names = draw_problem("engine12", seed), [f"x{i}" for i in range(12)]
    start, coin = draw_start(problem, seed), Coin(problem, seed)

    def named(x):
        return dict(zip(names, x.tolist(), strict=True))

    study = Study(dict.fromkeys(names, Real(0, 1)), start=named(start), seed=seed)
    steps = np.random.default_rng(seed).choice([-1, 1], (100, 1, 12)) * [[0.4], [-0.4]]
    for x in (start + steps.reshape(-1, 12)).clip(0, 1):
        study.tell(named(x), successes=coin.play(x), trials=coin.trials)
    assert problem.rate(np.array([*study.best().params.values()])) >= problem.rate(start) - 0.005

"""What a study states where the truth is unlike its prior."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest

from benchmarks.search.arena_entrants import one_exception
from benchmarks.statements import surprises
from torchkb import Choice, Duel, Measured, Real, Study, YesNo, bandits
from torchkb.study import ModelWarning

pytestmark = pytest.mark.filterwarnings("ignore::torchkb.study.ModelWarning")


def told(xs, successes, trials, monotone=None, **options):
    study = Study({"x": Real(0, 10, monotone=monotone)}, seed=0, **options)
    study.tell([{"x": x} for x in xs], successes, trials)
    return study


def kinds(study):
    return [finding.kind for finding in study.check()]


@pytest.mark.parametrize("family", surprises.DEVELOPMENT + surprises.HELD_OUT)
def test_an_interval_seldom_misses_a_surprising_truth(family):
    assert surprises.score(family, range(5))[0] <= 1 / 5


def test_doubt_leaves_a_smooth_peak_a_narrow_interval():
    missed, width = surprises.score(surprises.smooth_answer, range(5))
    assert missed == 0
    assert width < 0.25


def test_no_peak_is_invented_on_a_flat_top():
    study = told(range(0, 11, 2), [0, 0, 300, 300, 0, 0], 1000)
    best = study.best()
    assert (best.params["x"] in (4, 6), best.trials) == (True, 1000)
    assert best.mean == pytest.approx(0.3, abs=0.01)
    assert all(one.lower < 0.31 for one in study.top(8))
    assert study.effects()["x"].lower.max() < 0.33
    assert study.improvement(of={"x": 5}, than={"x": 4}).lower < 0.01


def test_no_gain_is_invented_in_a_gap():
    study = told([0, 2, 3, 7, 8, 10], [0, 0, 60, 60, 0, 0], 100, start={"x": 3})
    assert study.best().params == {"x": 3}
    assert study.improvement(of={"x": 5}).probability < 0.95


def test_a_recommendation_counts_its_own_trials():
    study = Study({"v": Choice([*"abc"])}, context={"day": Choice([1, 2])})
    study.tell({"v": "a"}, 28, 30, context={"day": 1})
    study.tell([{"v": "a"}, {"v": "b"}], [9, 1], 10, context={"day": 2})
    assert {one.params["v"]: one.trials for one in study.top(3)} == {"a": 40, "b": 10, "c": 0}
    assert study.best(context={"day": 2}).trials == 10


def test_a_direction_invents_no_rise_past_the_results():
    study = told(range(6), [100, 400, 600, 600, 600, 600], 1000, "increasing")
    assert study.predict({"x": 10}).lower == pytest.approx(0.6, abs=0.03)
    assert study.best().lower < 0.61
    assert not study.threshold(0.75).bounded


def test_the_step_between_two_doses_may_be_anywhere():
    found = told([0, 2, 8, 10], [100, 100, 900, 900], 1000, "increasing").threshold(0.5)
    assert (found.lower, found.upper) == pytest.approx((2, 8), abs=0.3)


def test_little_is_known_of_an_untried_level():
    study = Study({"v": Choice(["A", "B"])})
    study.tell({"v": "A"}, 10_000, 10_000)
    assert study.predict({"v": "B"}).lower < 0.1


def test_pooling_gives_way_smoothly_to_a_levels_own_trials():
    def stated(successes):
        study, levels = Study({"v": Choice([*range(26)])}), [{"v": v} for v in range(26)]
        study.tell(levels, [500] * 25 + [successes], [1000] * 25 + [100])
        return torch.cat(study.predict({"v": 25})[:3])

    means, _, uppers = torch.stack([stated(count) for count in range(60, 78)]).T
    assert 0 < means.diff().min() <= means.diff().max() < 0.045
    assert means[0] < 0.52
    assert uppers[10] > 0.75  # at 70 of 100
    assert means[-1] == pytest.approx(0.77, abs=0.01)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    kind=st.sampled_from(["levels", "line", "plane", "table"]),
    count=st.integers(2, 30),
    usual=st.tuples(st.floats(0, 1), st.sampled_from([10, 1000, 10**5])),
    own=st.tuples(st.floats(0, 1), st.sampled_from([5, 40, 300, 10**4])),
)
def test_no_interval_contradicts_a_settings_own_trials(kind, count, usual, own):
    X = np.random.default_rng(count).random((count, 2))
    space, tried = {
        "levels": ({"v": Choice([*range(count)])}, [{"v": v} for v in range(count)]),
        "line": ({"a": Real(0, 1)}, [{"a": a} for a, _ in X]),
        "plane": (dict.fromkeys("ab", Real(0, 1)), [{"a": a, "b": b} for a, b in X]),
        "table": (None, [*range(count)]),
    }[kind]
    study = Study(space) if space else Study(candidates={"a": X[:, 0], "b": X[:, 1]})
    counts = [(round(rate * trials), trials) for rate, trials in [own] + [usual] * (count - 1)]
    study.tell(tried, *zip(*counts, strict=True))
    stated = study.predict(tried)
    for lower, upper, (successes, trials) in zip(stated.lower, stated.upper, counts, strict=True):
        exact = binomtest(successes, trials).proportion_ci(0.999)
        assert lower <= exact.high
        assert upper >= exact.low


def test_top_is_in_the_order_of_its_lower_ends():
    random = np.random.default_rng(0)
    study = Study(candidates={"a": random.random(60), "b": random.random(60)})
    trials = random.choice([2, 20, 400], 40)
    study.tell(range(40), random.binomial(trials, random.beta(2, 2, 40)), trials)
    lowers = [one.lower for one in study.top(20)]
    assert lowers == sorted(lowers, reverse=True)


def test_the_last_rung_of_a_ladder_is_the_best():
    study = Study({"v": Choice([*range(12)])}, outcome=Duel(), start={"v": 0})
    for version in range(1, 12):
        study.tell({"v": version}, 240, 400, against={"v": version - 1})
    best = study.best()
    assert best.params == {"v": 11}
    assert best.lower < expit(11 * np.log(1.5)) < best.upper


def test_values_rank_levels_before_any_success():
    study = Study({"v": Choice([*"abcd"]), "x": Real(0, 1)}, outcome=Measured(at_least=90))
    for level, value in zip("abcd", (5, 10, 70, 15), strict=True):
        study.tell([{"v": level, "x": x / 4} for x in range(4)], values=value + np.eye(4)[:, :1])
    means = study.predict([{"v": level, "x": 0.4} for level in "abcd"]).mean
    assert means[2] > 2 * means[0]


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize(
    ("outcome", "successes", "found"),
    [
        (YesNo(floor=0.5), [10, 20, 10], "floor"),
        (YesNo(floor=0.5), [20, 70, 90], "floor"),
        (YesNo(ceiling=0.8), [10, 50, 99], "ceiling"),
        (YesNo(floor=0.5, ceiling=0.9), [42, 70, 94], None),
    ],
)
def test_results_past_a_floor_or_ceiling_are_reported(outcome, successes, found, maximize):
    study = told([1, 5, 9], successes, 100, outcome=outcome, maximize=maximize)
    assert {*kinds(study)} & {"floor", "ceiling"} == ({found} if found else set())
    if found:
        with pytest.warns(ModelWarning, match=f"contradict the {found}"):
            study.best()


def test_best_warns_of_results_against_a_direction():
    with pytest.warns(ModelWarning, match="without the declared direction"):
        told([1, 5, 9], [80, 50, 20], 100, "increasing").best()


@pytest.mark.parametrize("order", [lambda x, y: y, lambda x, y: -y, lambda x, y: (x, -y)])
def test_a_sorted_log_gives_the_answer_of_its_counts(order):
    log = [(2, y) for y in [1] * 20 + [0] * 80] + [(8, y) for y in [1] * 70 + [0] * 30]
    study, counts = Study({"x": Real(0, 10)}), told([2, 8], [20, 70], 100)
    for x, success in sorted(log, key=lambda row: order(*row)):
        study.tell({"x": x}, success)
    with pytest.warns(ModelWarning, match="order of their outcomes"):
        assert study.best().mean == pytest.approx(counts.best().mean, abs=1e-3)


def test_a_rising_curve_that_is_told_in_order_is_not_called_sorted():
    study = Study({"x": Real(0, 10)})
    for x in range(11):
        study.tell({"x": x}, round(100 * expit(x / 2 - 3)), 100)
    assert "drift" not in kinds(study)


@pytest.mark.parametrize("fall", [0, 1])
def test_drift_is_told_from_a_climb_in_a_study_too_large_to_test_whole(fall):
    random, study = np.random.default_rng(0), Study(dict.fromkeys("ab", Real(0, 1)))
    for step in range(8):
        X = (0.5 + 0.9**step * random.uniform(-0.5, 0.5, (96, 2))).clip(0, 1)
        rates = expit(2 - 8 * np.square(X - 0.5).sum(-1) - fall * step / 8)
        study.tell([{"a": a, "b": b} for a, b in X], random.binomial(8, rates), 8)
    assert bool({*kinds(study)} & {"drift", "batches"}) == bool(fall)


def test_the_search_finds_a_second_peak_and_is_not_sure_before():
    def rate(x):
        return 0.02 + max(top * np.exp(-((x - at) ** 2)) for top, at in ((0.5, 4.5), (0.9, 9)))

    study, random = Study({"x": Real(0, 10)}, seed=0), np.random.default_rng(0)
    for run in range(1, 61):
        (asked,) = study.ask(trials=50)
        study.tell(asked, random.binomial(50, rate(asked.params["x"])))
        if run % 10 == 0 and study.probability_best() > 0.95:
            break
    assert study.best().params["x"] == pytest.approx(9, abs=0.3)


def test_a_table_with_untried_rows_is_not_sure_of_its_best():
    random = np.random.default_rng(0)
    study = Study(candidates={"a": random.random(60), "b": random.random(60)})
    study.tell(range(26), [200] + [2] * 25, [10_000] + [500] * 25)
    assert study.probability_best(0.005) < 0.8


def test_a_table_is_explored_while_results_enter_by_kalman_steps():
    X = np.random.default_rng(0).random((150, 2))
    study = Study(candidates={"a": X[:, 0], "b": X[:, 1]}, seed=0)
    study.tell(range(100), [5] * 100, 500)
    for _ in range(4):
        study.tell(study.ask(trials=500), [5])
    assert {record.index for record in study.history[100:]} & {*range(100, 150)}


def test_a_rare_exception_costs_about_what_it_costs_an_ordinary_bandit():
    ours, ordinary = (
        bandits.simulate(policy, one_exception(8, 0), seed=0, progress=False).mean[-1]
        for policy in (bandits.ClassifierKLUCB(), bandits.BetaThompson())
    )
    assert ours < 1.2 * ordinary

"""A known floor and ceiling, and inputs whose direction is known."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.helpers import double, elliptical_slice, line, rbf
from torchkb import BernoulliGP, Choice, Measured, Real, Study, YesNo

CHOICE_OF_TWO = YesNo(floor=0.5, ceiling=0.98)
RISING = {"x": Real(0, 1, monotone="increasing")}
GRID = [{"x": x} for x in line(41)[:, 0].tolist()]


def told(rows, space=RISING, **options):
    study = Study(space, seed=0, **options)
    xs, successes, trials = zip(*rows, strict=True)
    study.tell([{"x": x} for x in xs], successes, trials)
    return study


@pytest.mark.parametrize(
    ("successes", "trials"),
    [([5, 4, 6, 8, 9, 10], 10), ([1, 0, 1, 1, 0, 1], 1), ([20, 52, 49, 70, 100, 97], 100)],
)
def test_a_bounded_rate_agrees_with_mcmc(successes, trials):
    X, successes, kernel = line(6), double(successes), rbf(4.0, 0.3)
    model = BernoulliGP(X, successes, trials, covar_module=kernel, outcome=CHOICE_OF_TWO)

    def likelihood(g):
        rate = 0.5 + 0.48 * g.sigmoid()
        return (successes * rate.log() + (trials - successes) * (-rate).log1p()).sum(-1)

    with torch.no_grad():
        draws = 0.5 + 0.48 * elliptical_slice(kernel(X).to_dense(), likelihood, 2000).sigmoid()
    found = model.predict(X)
    assert_close(found.mean, draws.mean(0), atol=0.012, rtol=0)
    assert ((found.lower < draws) & (draws < found.upper)).double().mean() > 0.9


@pytest.mark.parametrize("successes", [0, 400_000, 10**6])
@pytest.mark.parametrize("maximize", [True, False])
def test_results_beyond_the_floor_or_ceiling_leave_the_rate_at_it(successes, maximize):
    options = {"outcome": CHOICE_OF_TWO, "maximize": maximize}
    study = told([(0.5, successes, 10**6)], {"x": Real(0, 1)}, **options)
    mean, lower, upper, _ = study.predict(GRID)
    assert 0.5 <= lower.min() <= upper.max() <= 0.98
    assert float(mean[20]) == pytest.approx(0.98 if successes == 10**6 else 0.5, abs=0.005)


def test_a_lapse_does_not_move_the_threshold():
    rows = [(0.1, 20, 40), (0.3, 21, 40), (0.4, 25, 40), (0.5, 34, 40), (0.6, 39, 40)]
    options = {"outcome": CHOICE_OF_TWO, "acquisition": "threshold", "target": 0.75}
    clean, lapsed = (told([*rows, (1, right, 10)], **options).threshold() for right in (10, 9))
    assert clean.lower < 0.45 < clean.upper < clean.lower + 0.25  # The doses are 0.1 apart.
    assert lapsed.value == pytest.approx(clean.value, abs=0.01)


def test_a_target_that_the_rate_cannot_cross_is_refused():
    with pytest.raises(ValueError, match="never crosses"):
        Study(RISING, outcome=CHOICE_OF_TWO, acquisition="threshold", target=0.4)
    with pytest.raises(ValueError, match="floor must be below"):
        YesNo(floor=0.9, ceiling=0.5)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.floats(0, 1), st.integers(0, 6)), min_size=1, max_size=6
    ),
    st.sampled_from(["increasing", "decreasing"]),
    st.sampled_from([YesNo(), CHOICE_OF_TWO]),
    st.booleans(),
)
def test_predictions_keep_to_the_direction_whatever_the_results(rows, direction, outcome, maximize):
    rows = [(x, round(rate * 10**power), 10**power) for x, rate, power in rows]
    study = told(rows, {"x": Real(0, 1, monotone=direction)}, outcome=outcome, maximize=maximize)
    stated = torch.stack(study.predict(GRID)[:3])
    rising = stated if direction == "increasing" else -stated
    mean, *ends = (rising.cummax(-1).values - rising).amax(-1)
    assert mean < 1e-12
    assert max(ends) < 1e-6  # They are found by bisection.


def test_the_direction_holds_at_every_value_of_the_other_inputs():
    space = RISING | {"y": Real(0, 1), "kind": Choice(["a", "b", "c"])}
    study = Study(space, outcome=Measured(at_least=0), seed=0)
    runs = study.ask(24)
    study.tell(runs, values=[(s.params["x"] - 0.5) * (s.params["y"] - 0.3) for s in runs])
    for y, kind in ((0.0, "a"), (0.5, "b"), (1.0, "c")):
        assert study.predict([p | {"y": y, "kind": kind} for p in GRID]).mean.diff().min() > -1e-12


def test_the_search_stays_below_a_level_that_always_succeeded():
    space = {"x": Real(5, 60, monotone="increasing")}
    study = told([(10, 0, 3), (20, 3, 3)], space, acquisition="threshold", target=0.25)
    assert study.ask(trials=3)[0].params["x"] <= 20
    assert 5 <= study.threshold().value <= 20


def test_a_floor_and_a_direction_are_stored_and_resume_exactly(tmp_path):
    def play(study, rounds):
        for _ in range(rounds):
            asked = study.ask(2, trials=10)
            study.tell(asked, [5 + 5 * (s.params["x"] > 0.3) for s in asked])
        return [record.params for record in study.history]

    options = {"outcome": CHOICE_OF_TWO, "acquisition": "threshold", "target": 0.75, "seed": 0}
    play(Study(RISING, storage=tmp_path / "study.db", **options), 2)
    assert play(Study(storage=tmp_path / "study.db"), 2) == play(Study(RISING, **options), 4)


def test_precise_results_on_a_smooth_curve_are_no_exceptions():
    X = line(9)
    rates = (4 * X[:, 0] - 2).sigmoid()
    model = BernoulliGP(X, (10**6 * rates).round(), 10**6).fit()
    assert model.shapes().exception_chances(X).max() < 0.5


@pytest.mark.parametrize(
    ("rates", "is_found"),
    [
        ([0.9, 0.7, 0.5, 0.3, 0.1], True),
        ([0.1, 0.5, 0.9, 0.5, 0.1], True),
        ([0.1, 0.3, 0.5, 0.7, 0.9], False),
        ([0.5, 0.5, 0.5, 0.5, 0.5], False),
        ([0.1, 0.1, 0.9, 0.9, 0.9], False),
    ],
)
def test_check_says_when_the_results_contradict_the_direction(rates, is_found):
    study = told([(place / 4, round(100 * rate), 100) for place, rate in enumerate(rates)])
    assert ("direction" in [finding.kind for finding in study.check()]) == is_found

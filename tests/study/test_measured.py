"""A yes or no that comes from a number."""

import io
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from botorch.sampling import SobolQMCNormalSampler
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta, norm
from torch.testing import assert_close

from tests.helpers import points
from torchkb import KLUCB, BernoulliGP, Choice, Measured, Real, Study, ThompsonSampling, select
from torchkb.models.data.cuts import Margins, at_cuts, place_cuts
from torchkb.models.data.points import Points
from torchkb.study import StorageError

LINE = {"x": Real(0, 1)}
PASS = Measured(at_least=10)


def bowl(count, seed=0):
    """Settings, and values whose mean peaks at 8, where x is 0.7."""
    x = points(count, 1, seed=seed)[:, 0].numpy()
    return x, 8 - 40 * (x - 0.7) ** 2 + np.random.default_rng(seed).normal(size=count)


def told(x, values, **options):
    study = Study(LINE, seed=0, **{"outcome": PASS, **options})
    study.tell([{"x": one} for one in x], values=values)
    return study


def means(study):
    return study.predict([{"x": x} for x in (0.1, 0.5, 0.7)]).mean


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(-4, 4) | st.floats(allow_nan=False), min_size=1, max_size=30))
def test_the_rows_are_each_trials_walk_outward_from_the_threshold(margins):
    values = torch.tensor(margins, dtype=torch.float64)
    cuts, one = place_cuts(values), torch.zeros(len(values), dtype=torch.long)
    counts = (values >= 0).sum(0, True).double(), values.new_tensor([len(values)])
    rows, above, reached = at_cuts(
        Points(values.new_zeros(1, 1)), *counts, Margins(values, one), cuts
    )
    expected = {}
    for margin in margins:
        answers, side = [(0, margin >= 0)], 1 if margin >= 0 else -1
        for step, cut in enumerate(cuts[int(side > 0)].tolist(), 1):
            if cut < math.inf:
                answers.append((side * step, (abs(margin) > cut) == (side > 0)))
            if abs(margin) <= cut:
                break
        for label, is_above in answers:
            expected[label] = expected.get(label, 0) + np.array([is_above, 1])
    found = zip(rows.covariates["cut"].tolist(), above.tolist(), reached.tolist(), strict=True)
    assert {k: [s, n] for k, s, n in found} == {k: [*pair] for k, pair in expected.items()}


def test_values_lead_the_way_where_nothing_has_succeeded():
    x, values = bowl(40)
    study = told(x, np.minimum(values, 9.9))
    assert study.best().params["x"] == pytest.approx(0.7, abs=0.1)
    assert study.best().mean < 0.15
    assert study.ask()[0].params["x"] == pytest.approx(0.7, abs=0.15)


def test_the_goal_is_the_rate_and_not_the_mean():
    """The mean falls with x and the spread grows, so the worst mean is the likeliest to pass."""
    random, study = np.random.default_rng(0), Study(LINE, seed=0, outcome=PASS)

    def trials(params):
        return random.normal(9 - 3 * params["x"], 0.3 + 9 * params["x"], 8)

    study.optimize(trials, 320, trials=8, progress=False)
    best = study.best()
    rate = norm.sf(10, 9 - 3 * best.params["x"], 0.3 + 9 * best.params["x"])
    assert rate > 0.28
    assert best.lower < rate < best.upper


def test_many_values_do_not_make_few_successes_look_precise():
    random, study = np.random.default_rng(0), Study({"kind": Choice(["a", "b"])}, outcome=PASS)
    steady, wild = random.normal(8, 0.7, 2000), random.normal(2, 4, 2000)
    study.tell([{"kind": "a"}, {"kind": "b"}], values=[steady, wild])
    found = study.predict([{"kind": "a"}, {"kind": "b"}])
    for place, successes in enumerate([(steady >= 10).sum(), (wild >= 10).sum()]):
        low, high = beta.interval(0.95, successes + 0.5, 2000.5 - successes)
        assert found.lower[place] < successes / 2000 < found.upper[place]
        assert found.upper[place] - found.lower[place] > 0.75 * (high - low)
    assert study.best().params == {"kind": "b"}


def test_only_the_order_of_the_values_counts():
    x, values = bowl(30)
    values += 2
    expected = means(told(x, values))
    wild = np.where(values == values.min(), -np.inf, np.exp(values))
    assert_close(means(told(x, wild, outcome=Measured(at_least=math.exp(10)))), expected)
    assert_close(means(told(x, -values, outcome=Measured(at_most=-10))), expected)
    assert_close(means(told(x[::-1], values[::-1])), expected, atol=1e-5, rtol=0)
    mirrored = told(x, values, outcome=Measured(at_most=10), maximize=False)
    assert_close(1 - means(mirrored), expected)


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("outcome", [PASS, Measured(at_most=10)])
def test_the_threshold_itself_succeeds(outcome, maximize):
    study = told([0.5] * 30, [10] * 30, outcome=outcome, maximize=maximize)
    assert study.history[0].successes == 1
    assert study.predict({"x": 0.5}).mean > 0.9


def test_the_model_alone_gives_a_studys_answer():
    x, values = bowl(30)
    model = BernoulliGP(x[:, None], values + 2, outcome=PASS).fit()
    found = model.predict([[0.1], [0.5], [0.7]]).mean
    assert_close(found, means(told(x, values + 2)), atol=1e-6, rtol=0)
    assert model.train_trials.tolist() == [1] * 30
    assert model.train_targets.tolist() == (values >= 8).tolist()
    for acquisition in (KLUCB(model), ThompsonSampling(model)):
        assert select(acquisition, bounds=[[0], [1]])[0].item() == pytest.approx(0.7, abs=0.25)


def test_a_model_is_conditioned_batched_saved_and_fantasized():
    (x, values), test = bowl(24), points(5, 1, seed=3)
    X, Y = torch.tensor(x)[:, None], torch.tensor(values + 2)[:, None]
    whole = BernoulliGP(X, Y, outcome=PASS)
    grown = BernoulliGP(X[:0], Y[:0], outcome=PASS).condition_on_observations(X, Y)
    assert_close(grown.predict(test), whole.predict(test))
    both = BernoulliGP(X.expand(2, -1, -1), torch.stack([Y, Y + 3]), outcome=PASS)
    apart = [BernoulliGP(X, y, outcome=PASS).predict(test).mean for y in (Y, Y + 3)]
    assert_close(both.predict(test).mean, torch.stack(apart), atol=1e-4, rtol=0)
    loaded = BernoulliGP(X, Y, outcome=PASS)
    loaded.load_state_dict(whole.fit().state_dict())
    assert_close(loaded.predict(test), whole.predict(test))
    peak = X.new_tensor([[0.7]])
    fantasy = whole.fantasize(peak, SobolQMCNormalSampler(torch.Size([64]), seed=0))
    assert_close(fantasy.predict(peak).mean.mean(0), whole.predict(peak).mean, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "form",
    [list, tuple, np.array, torch.tensor, pd.Series, pl.Series, lambda values: [values]],
)
def test_values_come_in_any_container(form):
    study = Study(LINE, outcome=PASS)
    study.tell(study.ask(trials=3)[0], values=form([12.0, 9.5, math.inf]))
    (record,) = study.history
    assert (record.successes, record.trials, record.values) == (2, 3, (12, 9.5, math.inf))


def test_several_results_at_once():
    study = Study(LINE, outcome=PASS)
    study.tell(study.ask(2), values=[11, 3])
    study.tell(study.ask(2, trials=2), values=np.array([[1, 2], [30, 4]]))
    study.tell(pd.DataFrame({"x": [0.1, 0.2], "value": [10, "7.5"]}))
    study.tell([{"x": 0.3}, {"x": 0.4}], values=[5, [6, 70]])
    study.tell({"x": 0.9}, 3, trials=8)
    expected = [(11,), (3,), (1, 2), (30, 4), (10,), (7.5,), (5,), (6, 70), None]
    assert [record.values for record in study.history] == expected
    assert [record.successes for record in study.history] == [1, 0, 0, 1, 1, 0, 0, 1, 3]
    assert 0 < study.best().mean < 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [1.0, math.nan]}, "must be a number, not nan"),
        ({"values": [1.0, "high"]}, "must be a number, not 'high'"),
        ({"values": [1.0, None]}, "must be a number, not None"),
        ({"values": [True, False]}, "must be a number, not True"),
        ({"values": [1.0, 2.0, 3.0]}, "each of the 2 trial.*there are 3"),
        ({"values": 1.0}, "each of the 2 trial.*there are 1"),
        ({"values": []}, "from 1 to"),
        ({"successes": 1}, "pass values="),
        ({"successes": 1, "values": [1, 2]}, "not both"),
        ({}, "tell needs values"),
    ],
)
def test_bad_values_are_refused_and_nothing_is_lost(arguments, message):
    study = Study(LINE, outcome=PASS)
    (suggestion,) = study.ask(trials=2)
    with pytest.raises(ValueError, match=message):
        study.tell(suggestion, **arguments)
    assert len(study.pending) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Measured, "one threshold"),
        (lambda: Measured(at_least=1, at_most=2), "one threshold"),
        (lambda: Measured(at_least=math.nan), "finite number"),
        (lambda: Measured(at_most="3"), "finite number"),
        (lambda: Study(LINE, outcome=200), "must be a Measured"),
        (lambda: Study(LINE, outcome=PASS, fractional=True), "fractional"),
        (lambda: Study(LINE).tell({"x": 0}, values=[1]), "outcome=Measured"),
        (lambda: BernoulliGP([[0], [1]], [1, math.nan], outcome=PASS), "train_Y.*row 1 is nan"),
        (lambda: BernoulliGP([[0], [1]], [1, 2], 5, outcome=PASS), "row of its own"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(("returned", "trials"), [(math.nan, 1), (True, 1), (3.0, 2), ("a", 1)])
def test_optimize_stops_at_a_bad_value(returned, trials):
    with pytest.raises(ValueError, match=r"objective must return .*number"):
        Study(LINE, outcome=PASS).optimize(lambda _: returned, 4, trials=trials, progress=False)


def test_a_frame_brings_the_values_back_also_through_csv():
    study = Study(LINE, outcome=PASS)
    study.tell([{"x": 0.1}, {"x": 0.2}], values=[[1 / 3, -math.inf], 12.5])
    study.tell({"x": 0.3}, 1, trials=4)
    study.ask()
    frame = pd.read_csv(io.StringIO(study.to_frame().to_csv()))
    frame.loc[3, "value"] = "11"
    other = Study(LINE, outcome=PASS)
    for one in (study, other, study):
        one.tell(frame)
    assert [r.values for r in study.history] == [(1 / 3, -math.inf), (12.5,), None, (11,)]
    assert [r.values for r in other.history] == [r.values for r in study.history]
    frame.loc[1, "value"] = "13"
    with pytest.raises(ValueError, match="other values"):
        study.tell(frame)


def test_a_file_keeps_the_outcome_and_resumes_exactly(tmp_path):
    def trials(params, seed):
        return 10 - 40 * (params["x"] - 0.7) ** 2 + np.random.default_rng(seed).normal(size=3)

    unbroken, path = Study(LINE, seed=0, outcome=PASS), tmp_path / "study.db"
    unbroken.optimize(trials, 54, trials=3, progress=False)
    Study(LINE, seed=0, outcome=PASS, storage=path)
    for budget in (18, 30, 39, 54):
        Study(storage=path).optimize(trials, budget, trials=3, progress=False)
    assert Study(storage=path).history == unbroken.history
    with pytest.raises(StorageError, match=r"outcome=Measured\(at_least=10"):
        Study(storage=path, outcome=Measured(at_least=11))


def test_the_search_lowers_the_threshold_and_the_answer_does_not():
    x, values = bowl(40)
    study = told(x, values - 5)
    tracker = study._synced.engine().tracker
    assert (tracker.searched.successes.sum(), tracker.results.successes.sum()) == (6, 0)
    assert tracker.model.predict([[0.7]]).mean > 0.2
    assert study.predict({"x": 0.7}).mean < 0.1

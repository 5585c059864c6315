"""Simple tables that anyone can check by eye."""

import warnings

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from torchkb import Choice, Integer, Real, Study
from torchkb.integrations.optuna import best as optuna_best
from torchkb.study import ModelWarning

LINE = {"x": Real(0, 1)}


def at(*values):
    return [{"x": x} for x in values]


def told(study, *results):
    study.tell(*results)
    return study


def kinds(study):
    return [finding.kind for finding in study.check()]


@pytest.mark.parametrize("maximize", [True, False])
def test_more_failures_only_lower_the_untried_part(maximize):
    means = []
    for trials in (1, 100, 10**4, 10**6):
        counts = [0 if maximize else trials] * 5
        study = told(Study(LINE, maximize=maximize), at(0, 0.1, 0.2, 0.3, 0.4), counts, trials)
        mean, best = study.predict(at(1)).mean.item(), study.best().mean
        means.append(mean if maximize else 1 - mean)
        assert (best if maximize else 1 - best) < 2 / (trials + 5)
    assert means == sorted(means, reverse=True)


def test_separated_doses_are_no_surer_than_their_successes_allow():
    best = told(Study(LINE), at(*np.linspace(0, 1, 11)), [0] * 6 + [10] * 5, 10).best()
    assert best.lower == pytest.approx(stats.beta(50.5, 0.5).ppf(0.025), abs=0.015)
    assert best.lower < best.mean < best.upper <= 1


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize(
    ("rows", "ordinary", "precise"), [(30, (2, 20), 9000), (90, (1000, 10**4), 1400)]
)
def test_one_precise_row_is_believed(table, rows, ordinary, precise):
    frame = pd.DataFrame(np.random.default_rng(0).random((rows, 2)), columns=["a", "b"])
    study = Study(candidates=frame) if table else Study(dict.fromkeys("ab", Real(0, 1)))
    study.tell(frame, [precise] + [ordinary[0]] * (rows - 1), [10**4] + [ordinary[1]] * (rows - 1))
    best = study.best()
    assert best.params == pytest.approx(frame.iloc[0].to_dict())
    assert best.lower < precise / 10**4 < best.upper < best.lower + 0.02
    others = study.predict(frame[1:])
    assert ((others.lower < 0.1) & (others.upper > 0.1)).all()
    # Its nearest neighbours may share a little of it.
    errors = (others.mean - 0.1).abs()
    assert errors.median() < 0.01
    assert errors.max() < 0.08


@pytest.mark.parametrize("table", [False, True])
def test_the_interval_of_one_run_holds_both_readings_until_repeats_decide(table):
    x, random = np.linspace(0, 1, 25), np.random.default_rng(1)
    shifts = random.normal(0, 0.4, 25)
    first, lucky = (10**5 * expit(shifts)).round(), {"x": x[shifts.argmax()]}

    def after(*runs):
        study = Study(candidates={"x": x}) if table else Study(LINE)
        study.tell(at(*x) * len(runs), np.concatenate(runs), 10**5)
        return [end.item() for end in study.predict(lucky)[1:3]]

    own = expit(shifts.max())
    lower, upper = after(first)
    assert lower < own < upper
    assert table or lower < 0.5  # A table's rows are expected to have effects of their own.
    lower, upper = after(first, first)
    assert own - 0.01 < lower < own < upper
    lower, upper = after(first, *(10**5 * expit(random.normal(0, 0.4, (2, 25)))).round())
    assert lower < 0.5 < upper < own


AB = {
    "a table": lambda: Study(candidates={"page": ["A", "B"]}),
    "a choice": lambda: Study({"page": Choice(["A", "B"])}),
    "from a start": lambda: Study({"page": Choice(["B", "A"])}, start={"page": "A"}),
}


@pytest.mark.parametrize("declared", AB)
@pytest.mark.parametrize(
    ("a", "b", "trials"),
    [
        (1000, 1200, 20_000),
        (100, 118, 5000),
        (12, 25, 40),
        (500_000, 502_000, 10**6),
        (5, 21, 10**5),
    ],
)
def test_two_proportions_agree_with_their_beta_posteriors(declared, a, b, trials):
    study = told(AB[declared](), [{"page": "A"}, {"page": "B"}], [a, b], trials)
    random = np.random.default_rng(0)
    gains = np.subtract(*(random.beta(k + 0.5, trials - k + 0.5, 10**5) for k in (b, a)))
    found = study.improvement(of={"page": "B"}, than={"page": "A"})
    expected = gains.mean(), *np.quantile(gains, [0.025, 0.975])
    assert found[:3] == pytest.approx(expected, abs=0.35 * gains.std())
    assert found.probability == pytest.approx((gains > 0).mean(), abs=0.01)
    is_too_early = declared == "from a start" and found.probability < 0.95
    assert study.best().params == {"page": "A" if is_too_early else "B"}
    assert study.improvement(of={"page": "A"}, than={"page": "B"}).mean == pytest.approx(
        -found.mean
    )


@pytest.mark.parametrize(
    ("both", "mended", "broken", "neither"), [(89, 12, 1, 48), (30, 14, 10, 26)]
)
def test_a_paired_comparison_has_mcnemars_power(both, mended, broken, neither):
    pairs = [(1, 1)] * both + [(0, 1)] * mended + [(1, 0)] * broken + [(0, 0)] * neither
    n = len(pairs)
    study = Study({"model": Choice(["A", "B"])}, context={"question": Choice(range(n))})
    rows = {
        "model": ["A", "B"] * n,
        "question": np.arange(2 * n) // 2,
        "successes": np.ravel(pairs),
    }
    study.tell(rows)
    gain = (mended - broken) / n
    error = np.sqrt((mended + broken) / n - gain**2) / np.sqrt(n)
    found = study.improvement(of={"model": "B"}, than={"model": "A"})
    assert found[:3] == pytest.approx(gain + 1.96 * error * np.array([0, -1, 1]), abs=0.6 * error)


def test_a_stratified_table_is_compared_within_its_strata():
    """The kidney stones of Charig et al. (1986), where the totals favour the worse treatment."""
    study = Study(
        {"method": Choice(["open", "keyhole"])}, context={"stone": Choice(["small", "large"])}
    )
    rows = {"method": ["open", "keyhole"] * 2, "stone": ["small"] * 2 + ["large"] * 2}
    successes, trials = np.array([81, 234, 192, 55]), np.array([87, 270, 263, 80])
    study.tell(rows, successes, trials)
    rates, weights = successes / trials, np.array([357, -357, 343, -343]) / 700
    error = np.sqrt(weights**2 @ (rates * (1 - rates) / trials))
    found = study.improvement(of={"method": "open"}, than={"method": "keyhole"})
    expected = weights @ rates + 1.96 * error * np.array([0, -1, 1])
    assert found[:3] == pytest.approx(expected, abs=0.5 * error)


def test_effects_compare_like_with_like():
    table = {"version": ["old", "old", "new", "new"], "task": ["easy", "medium", "medium", "hard"]}
    with warnings.catch_warnings(action="error", category=ModelWarning):
        effect = told(Study(candidates=table), [0, 1, 2, 3], [800, 500, 600, 200], 1000).effects()
    old, new = effect["version"].mean
    assert new > old


def test_inputs_that_changed_together_are_named():
    table = {"heat": [20, 40, 60, 80] * 2, "time": [1, 2, 3, 4] * 2, "base": [*"kkkknnnn"]}
    study = told(Study(candidates=table), [*range(8)], [10, 30, 50, 70] * 2, 100)
    with pytest.warns(ModelWarning, match="cannot tell apart 'heat' and 'time'\\. "):
        study.importance()


def test_an_input_with_one_legal_value_has_no_share_and_one_result_no_folds():
    study = Study(
        candidates={"x": [1, 2]}, context={"c": Choice(["p"])}, allowed=lambda p: p["x"] < 2
    )
    study.tell(0, 3, 10, context={"c": "p"})
    assert study.importance() == {"x": 0, "c": 0}
    with pytest.raises(ValueError, match="two results or more"):
        study.cross_validate()


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize(
    ("each", "kind", "words"),
    [(0, "no successes", "None of the 320"), (40, "no failures", "All 320")],
)
def test_results_that_are_all_alike_are_named(maximize, each, kind, words):
    study = told(Study(LINE, maximize=maximize), at(*np.linspace(0, 1, 8)), [each] * 8, 40)
    (finding,) = study.check()
    assert (finding.kind, words in finding) == (kind, True)
    assert ("widen the ranges" in finding) == ((each == 0) == maximize)


@pytest.mark.parametrize("parameter", [Real(1, 10), Integer(1, 10), Real(1, 10, log=True)])
def test_an_answer_that_presses_on_an_end_is_named(parameter):
    def findings(successes):
        values = (1, 1.6, 2.5, 4, 6.3, 10) if parameter.log else (1, 3, 5, 7, 9, 10)
        return told(Study({"x": parameter}), at(*values), successes, 200).check()

    assert "upper end of its range, 10," in findings([20, 50, 80, 110, 140, 160])[0]
    assert "lower end of its range, 1," in findings([160, 110, 80, 60, 45, 40])[0]
    assert findings([20, 80, 130, 120, 70, 50]) == []


@pytest.mark.parametrize("seed", range(3))
def test_an_input_leaves_its_start_only_for_a_reason(seed):
    random, names = np.random.default_rng(seed), [*"abcdef"]
    study = Study(dict.fromkeys(names, Real(0, 200)), start=dict.fromkeys(names, 100))
    frame = pd.DataFrame(random.uniform(0, 200, (120, 6)), columns=names)
    logits = 1 - ((frame.a - 160) / 100) ** 2 - ((frame.b - 40) / 100) ** 2
    best = told(study, frame, random.binomial(100, expit(logits)), 100).best().params
    assert (best["a"], best["b"]) == pytest.approx((160, 40), abs=30)
    assert [best[name] for name in "cdef"] == [100] * 4


def test_an_outlier_is_believed_under_batch_shifts_too():
    study, random = Study(candidates={"x": np.linspace(0, 1, 20)}), np.random.default_rng(0)
    others = [row for row in range(20) if row != 7]
    for shift in (0.5, -0.5, 0.4, -0.4):
        counts = random.binomial(1000, expit(shift - 1.4), 19).tolist()
        study.tell(*(([*others, 7], [*counts, 900]) if shift == 0.4 else (others, counts)), 1000)
    best = study.best()
    assert (best.index, "batches" in kinds(study), "drift" in kinds(study)) == (7, True, False)
    assert best.lower < expit(2.2 - 0.4) < best.upper


def test_a_rows_own_effect_carries_over_to_other_contexts():
    study = Study(candidates={"x": np.linspace(0, 1, 40)}, context={"t": Real(0, 1)})
    random, rows = np.random.default_rng(0), [*range(40)] * 2
    counts = random.binomial(500, np.where(np.array(rows) == 13, 0.8, 0.2))
    study.tell(rows, counts, 500, context=[{"t": t} for t in random.random(80)])
    with pytest.warns(ModelWarning, match="standard deviations from what"):
        best = study.best()
    assert (best.index, best.mean) == (13, pytest.approx(0.8, abs=0.05))


def test_results_told_setting_by_setting_are_no_batches_and_sorted_names_no_drift():
    study, random = Study(LINE), np.random.default_rng(0)
    for i in range(12):
        study.tell(at(i / 11) * 5, random.binomial(200, 0.6 if i == 3 else 0.2, 5), 200)
    assert "batches" not in kinds(study)
    assert study.predict(at(3 / 11)).mean.item() == pytest.approx(0.6, abs=0.04)
    names = Study(candidates={"name": [*"abcdefghijklmnop"]})
    for row in range(16):
        names.tell(row, 480 - 24 * row, 1000)
    assert kinds(names) == []


def test_the_end_of_a_narrowed_range_is_named():
    study = told(Study(LINE), at(0, 0.2, 0.4, 0.6, 0.8, 1), [20, 50, 80, 110, 140, 160], 200)
    study.revise({"x": Real(0, 0.6)})
    assert "upper end of its range, 0.6," in study.check()[0]


def test_optuna_sees_drift_as_a_study_does():
    study, random = optuna.create_study(direction="maximize"), np.random.default_rng(0)
    distributions = {"x": optuna.distributions.FloatDistribution(0, 1)}
    for rate in np.linspace(0.8, 0.3, 40):
        options = {"params": {"x": random.random()}, "value": random.binomial(50, rate) / 50}
        study.add_trial(optuna.trial.create_trial(distributions=distributions, **options))
    with pytest.warns(ModelWarning, match="rates drift"):
        best = optuna_best(study, trials=50)
    ours = Study(LINE)
    for trial in study.trials:
        ours.tell(trial.params, round(50 * trial.value), 50)
    assert best.mean == pytest.approx(ours.predict(best.params).mean.item())
    assert best.mean < 0.55  # the average of all the results


def test_a_batch_of_errors_leaves_a_well_tried_answer_or_says_why():
    study = Study(candidates={"gain": [*range(8)]}, seed=0)
    rates = np.array([40, 55, 70, 82, 89, 80, 60, 40])
    for _ in range(6):
        study.tell([*range(8)], rates, 100)

    def fail(count):
        for suggestion in study.ask(count, among=[4]):
            study.cancel(suggestion, error="network")

    fail(4)
    with warnings.catch_warnings(action="error", category=ModelWarning):
        assert study.best().index == 4
    fail(20)
    with pytest.warns(ModelWarning, match="favour {'gain': 4}.*ended in errors"):
        assert study.best().index == 3
    assert "errors" in kinds(study)


@pytest.mark.parametrize("seed", range(2))
def test_a_steady_narrow_peak_searched_from_a_start_is_no_drift(seed):
    random, start = np.random.default_rng(seed), dict.fromkeys("abcd", 0.3)
    study = Study(dict.fromkeys(start, Real(0, 1)), start=start, seed=seed)
    for _ in range(70):
        (asked,) = study.ask(trials=10)
        distance = np.linalg.norm(np.array([*asked.params.values()]) - 0.35)
        study.tell(asked, random.binomial(10, 0.7 * np.exp(-((distance / 0.12) ** 2))))
    assert "drift" not in kinds(study)


@pytest.mark.parametrize("seed", range(4))
def test_the_opening_ends_when_every_setting_has_a_result(seed):
    study = Study({"side": Choice(["a", "b"])}, seed=seed)
    study.tell([{"side": "a"}, {"side": "b"}], [1, 9], 10)
    assert study.ask(trials=10)[0].params == {"side": "b"}

"""Ask, tell and the answer."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.acquisition import qLogExpectedImprovement
from gpytorch.kernels import RBFKernel

from torchkb import Choice, Integer, LevelSet, Real, Study

LINE = {"x": Real(0, 1)}
MIXED = {
    "layers": Integer(1, 6),
    "warm": Choice([False, True]),
    "solver": Choice(["a", "b", "c", "d"]),
    "rate": Real(1e-5, 1e-1, log=True),
}


def peak(x):
    return 0.05 + 0.85 * np.exp(-((x - 0.7) ** 2) / 0.02)


def play(study, rate, rounds, q=1, trials=10):
    random = np.random.default_rng(0)
    for _ in range(rounds):
        for suggestion in study.ask(q, trials):
            study.tell(suggestion, random.binomial(trials, rate(suggestion.params)))
    return study


def informed(**options):
    study, xs = Study(LINE, seed=0, **options), np.linspace(0, 1, 9)
    study.tell([{"x": x} for x in xs], (10 * peak(xs)).round(), 10)
    return study


@pytest.mark.parametrize(
    "acquisition",
    [
        "klucb",
        "thompson",
        "knowledge-gradient",
        "challenger",
        lambda model: qLogExpectedImprovement(model, 0.7),
    ],
)
def test_every_acquisition_finds_the_peak(acquisition):
    study = play(Study(LINE, seed=0, acquisition=acquisition), lambda p: peak(p["x"]), 10, q=2)
    best = study.best()
    assert peak(best.params["x"]) > 0.75
    assert best.lower < best.mean < best.upper
    assert study.predict(best.params).mean.item() == best.mean


def test_minimising_reports_the_rate_itself():
    study = play(Study(LINE, seed=0, maximize=False), lambda p: 1 - peak(p["x"]), 20)
    assert study.best().params["x"] == pytest.approx(0.7, abs=0.07)
    assert study.best().upper < 0.3 < study.predict({"x": 0.1}).mean


def test_a_mixed_space_gives_legal_python_values_and_is_learned():
    def rate(p):
        closeness = np.exp(-((np.log10(p["rate"]) + 3) ** 2) / 2 - (p["layers"] - 4) ** 2 / 20)
        return closeness * (0.9 if p["solver"] == "c" else 0.4)

    study = play(Study(MIXED, seed=0), rate, 50)
    for record in [*study.history, study.best()]:
        assert [*map(type, record.params.values())] == [int, bool, str, float]
        assert record.params["layers"] in range(1, 7)
        assert 1e-5 <= record.params["rate"] <= 1e-1
    assert rate(study.best().params) > 0.7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Real(1, 0), "low must be below"),
        (lambda: Real(0, float("inf")), "finite"),
        (lambda: Real(0, 1, log=True), "log scale"),
        (lambda: Integer(0, 2.5), "whole number"),
        (lambda: Choice([]), "1 to 1000"),
        (lambda: Choice("ab"), "list of values"),
        (lambda: Choice([1, 1.0]), "equals an earlier"),
        (lambda: Study({}), "at least one"),
        (lambda: Study({"x": (0, 1)}), "must be a Real"),
        (lambda: Study(LINE, candidates=[[0]]), "not both"),
        (lambda: Study(candidates=[[0.0], [np.nan]]), "row 1 of column 'x0'"),
        (lambda: Study(LINE, acquisition="ucb"), "acquisition must be"),
        (lambda: Study(LINE).ask(10**6), "q must be"),
        (lambda: Study(LINE).best(), "tell a result first"),
    ],
)
def test_bad_definitions_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


GOOD = {"layers": 2, "warm": True, "solver": "a", "rate": 0.01}


@pytest.mark.parametrize(
    ("params", "successes", "trials", "message"),
    [
        ({**GOOD, "layer": 2}, 1, 1, "Did you mean 'layers'"),
        ({"layers": 2}, 1, 1, "missing for 'warm'"),
        ({**GOOD, "rate": 0.5}, 1, 1, "'rate' must be a number from"),
        ({**GOOD, "layers": 2.5}, 1, 1, "'layers' must be a whole number"),
        ({**GOOD, "solver": "e"}, 1, 1, "'solver' must be one of"),
        *[
            (GOOD, bad, 1, "successes must be a whole")
            for bad in (-1, 2, 0.5, np.nan, "2", "x", None)
        ],
        (GOOD, 0, 0, "trials must be"),
    ],
)
def test_a_bad_tell_names_its_row_and_stores_nothing(params, successes, trials, message):
    study = Study(MIXED)
    with pytest.raises(ValueError, match=f"In row 1: .*{message}"):
        study.tell([GOOD, params], [1, successes], [1, trials])
    assert study.history == []


def test_a_suggestion_is_told_once_and_to_its_own_study():
    study = Study(LINE, seed=0)
    first, second = study.ask(2)
    study.tell(first, True)
    with pytest.raises(ValueError, match="already told"):
        study.tell([second, first], [1, 1])
    with pytest.raises(ValueError, match="another study"):
        study.tell(Study(LINE, seed=1).ask(2)[1], True)
    assert (study.pending, study.total_trials) == ([second], 1)


def test_pending_work_shapes_suggestions_and_a_cancel_is_no_failure():
    study = informed()
    asked = study.ask(4, trials=50)
    assert len({round(s.params["x"], 2) for s in asked}) > 1
    study.tell([asked[3], asked[1]], [round(50 * peak(asked[i].params["x"])) for i in (3, 1)])
    unaware = copy.deepcopy(study)
    for suggestion in unaware.pending:
        unaware.cancel(suggestion)
    later = study.ask(2, trials=50)
    assert later != unaware.ask(2, trials=50)

    before = study.predict(asked[0])
    study.cancel(asked[0])
    assert study.pending == [asked[2], *later]
    assert study.predict(asked[0]) == before


@pytest.mark.parametrize("options", [{"space": {"x0": Real(0, 1)}}, {"candidates": [0.1, 0.9]}])
def test_a_lucky_single_result_is_not_the_answer(options):
    study = Study(**options)
    study.tell([{"x0": 0.1}, {"x0": 0.9}], [1, 70], [1, 100])
    assert study.best().params["x0"] == pytest.approx(0.9, abs=0.05)
    assert study.best().mean == pytest.approx(0.7, abs=0.03)


def test_late_results_are_merged_by_arm():
    random, study = np.random.default_rng(0), Study(candidates=np.linspace(0, 1, 20))
    rows = random.integers(20, size=10_000)
    study.tell(rows, random.random(10_000) < peak(rows / 19))
    assert study.best().index == 13
    assert study._synced.engine().tracker.model.train_inputs[0].shape == (20, 1)


def test_a_dataframe_of_candidates_goes_in_and_out():
    table = pd.DataFrame({"base": [*"kkkttt"], "heat": [20, 60, 100] * 2, "dry": [True, False] * 3})
    study = Study(candidates=table, seed=0)
    play(study, lambda p: p["heat"] / (110 if p["base"] == "t" else 300), 12)
    study.cancel(study.ask(2)[0])
    assert (study.best().index, study.best().params) == (5, table.iloc[5].to_dict())

    again = Study(candidates=table)
    again.tell(study.to_frame())
    assert (again.total_trials, again.pending, again.best().index) == (120, [], 5)


@pytest.mark.parametrize("held", [np.array, torch.tensor, pd.Series, tuple])
def test_outcomes_as_people_hold_them(held):
    settings, plain, other = [{"x": 0.25}, {"x": 0.75}], Study(LINE), Study(LINE)
    plain.tell(settings, [0, 1], [3, 1])
    other.tell(pd.DataFrame(settings), held([False, True]), held([3.0, 1.0]))
    assert other.history == plain.history


def test_the_challenger_gets_sure_sooner():
    def spent(acquisition, seed):
        random = np.random.default_rng(seed)
        study = Study(candidates={"arm": [*"abcd"]}, seed=seed, acquisition=acquisition)
        rates = dict(zip("abcd", [0.5, 0.45, 0.4, 0.3], strict=True))
        study.optimize(
            lambda p: random.binomial(50, rates[p["arm"]]),
            5000,
            trials=50,
            stop_probability=0.99,
            progress=False,
        )
        return study.total_trials

    assert sum(spent("challenger", s) for s in range(3)) < sum(spent("klucb", s) for s in range(3))


@pytest.mark.parametrize("epsilon", [0.0, 0.01, 0.1])
def test_the_stopping_signal_matches_independent_beta_posteriors(epsilon):
    def signal(seed):
        study = Study(candidates={"arm": ["a", "b"]}, seed=seed)
        study.tell([0, 1], [600, 580], 1000)
        return study.probability_best(epsilon)

    random = np.random.default_rng(0)
    expected = (random.beta(580, 420, 10**5) - random.beta(600, 400, 10**5) <= epsilon).mean()
    assert np.mean([signal(seed) for seed in range(10)]) == pytest.approx(expected, abs=0.01)


def test_certificates_count_results_in_the_order_asked():
    study = Study(candidates={"arm": ["a", "b", "c"]}, seed=0)
    (slow,) = study.ask()
    study.tell([0, 1, 2], [990, 900, 500], 1000)
    assert (study.certify_above(0.8).params, study.certify_best().certified) == ([], False)
    study.tell(slow, False)
    above, best = study.certify_above(0.8), study.certify_best(0.01)
    assert (above.params, above.trials) == ([{"arm": "a"}, {"arm": "b"}], 3001)
    assert (best.params, best.certified) == ({"arm": "a"}, True)


def test_a_kernel_certifies_settings_that_were_never_tried():
    study, grid = Study({"x": Real(0, 10)}), [{"x": x} for x in (0.5, 9.5)]
    study.tell([{"x": x} for x in range(11)], [995 - 20 * x for x in range(11)], 1000)
    with pytest.raises(ValueError, match="need kernel and norm_bound"):
        study.certify_above(0.9, grid)
    above = study.certify_above(0.9, grid, kernel=RBFKernel(), norm_bound=0.5, center=1)
    assert above.params == [{"x": 0.5}]


def test_copies_and_questions_do_not_change_the_suggestions():
    study, state = informed(), torch.get_rng_state()
    twin = pickle.loads(pickle.dumps(study))
    study.best(), study.probability_best(), study.cross_validate(2)
    assert study.ask(2) == twin.ask(2)
    assert torch.equal(state, torch.get_rng_state())


def test_fifty_inputs():
    space = {f"x{i}": Real(0, 1) for i in range(50)}
    study = play(Study(space, seed=0), lambda p: 0.05 + 0.9 * p["x7"] * p["x31"], 40, trials=20)
    assert study.best().params["x7"] * study.best().params["x31"] > 0.7


def test_cross_validation_predicts_each_result_from_the_other_folds_in_the_order_asked():
    study = Study(LINE, seed=0, maximize=False)
    asked = study.ask(5, trials=20)
    counts = [round(20 * peak(s.params["x"])) for s in asked]
    for i in (3, 0, 4, 2, 1):
        study.tell(asked[i], counts[i])
    for i, rate in enumerate(study.cross_validate(5)):
        others = Study(LINE, maximize=False)
        others.tell([s.params for s in asked if s is not asked[i]], np.delete(counts, i), 20)
        model = others._synced.engine().tracker.model.fit()
        expected = 1 - model.predict([[asked[i].params["x"]]]).mean.item()
        assert rate.item() == pytest.approx(expected, abs=0.01)


def test_folds_do_not_line_up_with_a_grid():
    study = Study(candidates={"base": [*"ab"] * 10, "heat": np.repeat(range(10), 2)})
    study.tell(range(20), [2, 18] * 10, 20)
    assert study.cross_validate(2).tolist() == pytest.approx([0.1, 0.9] * 10, abs=0.2)


def test_a_level_sets_target_is_the_users_rate_in_a_study_that_minimises():
    grid = torch.linspace(0, 1, 50, dtype=torch.float64).unsqueeze(-1)
    study = Study(LINE, seed=0, maximize=False, acquisition=lambda m: LevelSet(m, 0.75, grid))
    play(study, lambda p: p["x"], 12, trials=200)
    assert np.median([r.params["x"] for r in study.history[6:]]) == pytest.approx(0.75, abs=0.1)


def test_a_bar_stays_quiet_where_the_output_is_no_terminal(capsys):
    Study(LINE).optimize(lambda params: True, 2)
    assert capsys.readouterr() == ("", "")

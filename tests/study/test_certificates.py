"""A study's certificates, where labels, reruns and the order of results could mislead them."""

import random
from contextlib import suppress

import pytest
import torch
from gpytorch.kernels import RBFKernel

from torchkb import ConfidenceSet, Real, Study
from torchkb.domains import Table
from torchkb.study import Record
from torchkb.study.certificate import CountedResults

SMOOTH = {"kernel": RBFKernel(), "norm_bound": 2.0}


@pytest.mark.parametrize(
    "other",
    [
        {"volts": [3, 3, 5]},
        {"volts": [0.3, 0.1 + 0.2, 5]},
        {"volts": [3, 3, 3]},
        {},
        {"base": ["KOH", "koh ", "NaOH"]},
    ],
)
@pytest.mark.filterwarnings("ignore:In the column 'base'")
def test_rows_that_differ_in_a_label_are_not_one_point(other):
    study = Study(candidates={"firmware": ["a", "b", "c"], **other})
    study.tell(0, 9990, 10_000)
    with pytest.warns(UserWarning, match="differ only in 'firmware'") as caught:
        above, best = study.certify_above(0.5, **SMOOTH), study.certify_best(1e-4, **SMOOTH)
    assert caught[0].filename == __file__
    assert above.indices == [0]
    assert not best.certified


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("other", [{"volts": [3, 3, 5]}, {"volts": [3, 3.01, 5], "name": [*"abc"]}])
def test_replicates_and_named_rows_still_share_evidence(other):
    study = Study(candidates=other)
    study.tell(0, 9990, 10_000)
    assert study.certify_above(0.9, **SMOOTH).indices == [0, 1]


@pytest.mark.parametrize("maximize", [True, False])
def test_a_tables_certificate_is_the_confidence_sets(maximize):
    study, arms = Study(candidates={"arm": [*"abc"]}, maximize=maximize), [[0], [1], [2]]
    study.tell([0, 1, 2], [700, 650, 100], 1000)
    best = study.certify_best(0.02, delta=0.01)
    confidence = ConfidenceSet(arms, [700, 650, 100], 1000, arms=arms, delta=0.01)
    expected = confidence.epsilon_best(arms, 0.02, maximize=maximize)
    found = best.index, best.certified, best.gap, best.challenger, best.lower, best.upper
    assert found == pytest.approx([field.item() for field in expected])


@pytest.mark.parametrize("candidates", [{"x": [0.5]}, None])
def test_a_job_that_is_cut_off_during_its_failures_is_not_certified(candidates, tmp_path):
    coin, rate = random.Random(0), 0.5

    def objective(params):
        if coin.random() < rate:
            return True
        raise KeyboardInterrupt  # a failure outlasts the job's time limit

    space = None if candidates else {"x": Real(0, 1)}
    study = Study(space, candidates=candidates, acquisition="thompson", storage=tmp_path / "s.db")
    while study.total_trials < 40:
        with suppress(KeyboardInterrupt):
            study.optimize(objective, 40, progress=False)
    assert all(record.successes == 1 for record in study.history)
    flat = {"kernel": lambda X, Z: X.new_ones(len(X), len(Z)), "norm_bound": 1.0}
    above = study.certify_above(rate, [{"x": 0.5}], **({} if candidates else flat))
    assert above.params == []
    assert above.trials == sum(record.attempts == 1 for record in study.history) < 30


def evidence(outcomes, trials=1):
    """Of two rows that are tried in turn. An outcome of None was cut off, and then succeeded."""
    history = []
    for number, outcome in enumerate(outcomes):
        successes, attempts = (trials, 2) if outcome is None else (outcome, 1)
        row = number % 2
        history.append(Record(number, {"x": row}, trials, row, "done", successes, None, attempts))
    return CountedResults(history, Table({"x": [0, 1]}), True, torch.device("cpu"))


@pytest.mark.parametrize("assumptions", [{}, SMOOTH])
@pytest.mark.parametrize("cut", [0.1, 1.0])
def test_bounds_cover_when_failures_are_cut_off(assumptions, cut):
    coin = random.Random(1)
    outcomes = [coin.random() < 0.5 or (None if coin.random() < cut else 0) for _ in range(600)]
    above = evidence(outcomes).above(0, None, assumptions)
    assert 0 < max(above.lower) < 0.5 < min(above.upper)


def test_a_leader_must_beat_what_its_rivals_reruns_could_have_given():
    assert evidence([1, 0] * 50).best(0.01, {}).certified
    assert not evidence([1, None] * 45 + [1, 0] * 5).best(0.01, {}).certified


@pytest.mark.parametrize(("assumptions", "growth"), [({}, 1.1), (SMOOTH, 2)])
def test_one_early_rerun_costs_little(assumptions, growth):
    def width(first):
        best = evidence([first] + [5, 9] * 500, trials=10).best(0.01, assumptions)
        assert best.certified
        return best.upper - best.lower

    assert width(9) < width(None) < growth * width(9)


def test_too_many_reruns_for_a_kernel_are_refused():
    with pytest.raises(ValueError, match="1000 suggestions were cut off and run again"):
        evidence([1, None] * 1000).best(0.01, SMOOTH)


def test_suggestions_told_successes_first_certify_nothing_early():
    study = Study(candidates={"arm": ["a"]})
    asked = study.ask(200)
    outcomes = [number % 5 > 0 for number in range(200)]
    for suggestion, won in sorted(zip(asked, outcomes, strict=True), key=lambda pair: -pair[1]):
        study.tell(suggestion, won)
        if suggestion.id == 199:
            assert study.certify_above(0.9).params == []
    assert study.certify_above(0.6).trials == 200


@pytest.mark.parametrize("later", [[0, 1, 2, 3], [3, 2], [2, 0]])
def test_the_regret_before_a_revision_is_carried_forward(later):
    study = Study(candidates={"x": [0, 1, 2]})
    study.tell([0, 1, 2], [1000, 900, 0], [10_000, 1000, 1000])  # a regret of 8,900
    before = study.certify_regret()
    study.revise(candidates={"x": later})
    assert 8900 < before <= (after := study.certify_regret()) < 1.05 * before
    study.tell({"x": 2}, 0, 500)
    assert study.certify_regret() > after + 40

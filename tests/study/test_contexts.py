"""Inputs that are observed, not chosen."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from torchkb import Choice, Real, Study
from torchkb.answers.posteriors import process_in, stated_mixture
from torchkb.models.stated.prediction import predict
from torchkb.study import StorageError

SPACE, CONTEXT = {"x": Real(0, 1)}, {"task": Choice(["easy", "fair", "hard"])}
LEVEL, PEAK = {"easy": 3, "fair": 1, "hard": -1}, {"easy": 0.3, "fair": 0.5, "hard": 0.7}
TASKS = [{"task": task} for task in LEVEL]


def rate(params, context):
    return expit(LEVEL[context["task"]] - 12 * (params["x"] - PEAK[context["task"]]) ** 2)


def suite(params):
    return np.mean([rate(params, context) for context in TASKS])


def run(study, calls):
    study.optimize(
        lambda *a: round(40 * rate(*a)), 40 * calls, trials=40, contexts=TASKS, progress=False
    )
    return study


@pytest.fixture(scope="module")
def study():
    return run(Study(SPACE, context=CONTEXT, start={"x": 0.1}, seed=0), 36)


def test_the_answer_is_for_one_context_or_for_all(study):
    assert [record.context for record in study.history] == TASKS * 12
    for context in TASKS:
        best = study.best(context=context)
        assert rate(best.params, context) > expit(LEVEL[context["task"]]) - 0.04
        assert best.mean == pytest.approx(study.predict(best.params, context=context).mean.item())
    best, gain = study.best(), study.improvement()
    assert suite(best.params) > max(suite({"x": x}) for x in np.linspace(0, 1, 50)) - 0.02
    assert best.lower < suite(best.params) < best.upper < best.lower + 0.2
    assert gain.lower < suite(best.params) - suite({"x": 0.1}) < gain.upper
    assert study.top(3)[0] == best
    assert study.probability_best(0.1) > 0.9 > study.probability_best(0.0)
    assert next(iter(study.importance())) == "task"
    assert study.check() == []


def test_the_average_agrees_with_draws_of_the_posterior(study):
    engine = study._synced.engine()
    X = torch.tensor([[0.2], [0.9]], dtype=torch.float64)
    whole = torch.cat([X.repeat_interleave(3, 0), torch.eye(3).repeat(2, 1)], -1)
    draws = (
        engine.tracker.fitted.posterior(whole).rsample(torch.Size([20000])).view(-1, 2, 3).mean(-1)
    )
    fitted = replace(stated_mixture(engine, {}).given(0), doubts=None)
    mean, lower, upper, _ = predict(fitted, X, 0.95)
    assert mean == pytest.approx(draws.mean(0), abs=0.01)
    assert lower == pytest.approx(draws.quantile(0.025, 0), abs=0.025)
    assert upper == pytest.approx(draws.quantile(0.975, 0), abs=0.025)
    process = process_in(engine, {})
    covariance = process.joint(X)[1]
    torch.testing.assert_close(process.beside(X)(X)[2], covariance, atol=1e-5, rtol=0)
    correlation = covariance[0, 1] / covariance.diagonal().prod().sqrt()
    assert float(correlation) == pytest.approx(np.corrcoef(draws.T)[0, 1], abs=0.06)


def test_many_contexts_are_averaged_and_part_of_one_may_be_given():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": random.random(300), "load": 5 * random.random(300) ** 2, "wet": [False, True] * 150}
    )
    study = Study(SPACE, context={"load": Real(0, 5), "wet": Choice([False, True])})
    study.tell(table, random.random(300) < expit(2 - table.load - table.wet))
    for known in ({}, {"wet": True}):
        each = study.predict(table.assign(x=0.5, **known)).mean.mean().item()
        assert study.predict({"x": 0.5}, context=known).mean.item() == pytest.approx(each, abs=0.01)
    found = study.threshold(0.5, "load", {"x": 0.5, "wet": False})
    assert found.lower < 2 < found.upper


def test_a_context_is_told_in_any_form_and_survives_a_frame():
    study = Study(candidates={"x": [1, 2, 3]}, context=CONTEXT, seed=0)
    study.tell(0, True, context=TASKS[0])
    study.tell({"x": 2, "task": "fair"}, True)
    study.tell(pd.DataFrame({"x": [1, 3], "task": ["Fair", "hard"], "successes": [1, 0]}))
    study.tell([{"x": 1}, {"x": 2}], [0, 0], context=pd.DataFrame({"task": ["hard", "hard"]}))
    assert study.top(untried=True, context=TASKS[2]) == []
    (asked,) = study.ask(context=TASKS[1], repeat=False)
    assert (asked.params, asked.context, study.pending) == ({"x": 3}, TASKS[1], [asked])
    frame = study.to_frame()
    assert frame.task.tolist() == ["easy", "fair", "fair", "hard", "hard", "hard", "fair"]
    study.tell(frame.fillna({"successes": 1}))
    (other := Study(candidates={"x": [1, 2, 3]}, context=CONTEXT)).tell(study.to_frame())
    assert other.history == study.history
    assert study.total_trials == 7
    with pytest.raises(ValueError, match="has the setting"):
        study.tell(frame.assign(task="easy"))


@pytest.mark.parametrize("acquisition", ["klucb", "challenger", "thompson"])
def test_a_run_resumes_exactly(tmp_path, acquisition):
    options = {"context": CONTEXT, "seed": 3, "acquisition": acquisition}
    run(Study(SPACE, storage=tmp_path / "s.db", **options), 10)
    assert (
        run(Study(storage=tmp_path / "s.db"), 12).history
        == run(Study(SPACE, **options), 12).history
    )
    with pytest.raises(StorageError, match="context="):
        Study(SPACE, context={"task": Choice(["easy"])}, storage=tmp_path / "s.db")


def test_an_iterator_of_contexts_ends_the_run():
    study = Study(SPACE, context=CONTEXT)
    study.optimize(lambda params, context: True, 100, contexts=iter(TASKS), progress=False)
    assert [record.context for record in study.history] == TASKS


def test_a_missing_or_wrong_context_is_named():
    study = Study(SPACE, context=CONTEXT)
    (asked,) = study.ask(context=TASKS[0])
    for call, message in (
        (study.ask, r"pass context= with a value for \['task'\]"),
        (lambda: study.tell({"x": 0.5}, True), "context is needed"),
        (lambda: study.tell(asked, True, context=TASKS[1]), "another context"),
        (lambda: study.ask(context={"task": "odd"}), "must be one of"),
        (lambda: study.optimize(bool, 5), "contexts="),
        (lambda: study.certify_above(0.5, [{"x": 0.5}]), "depends on the context"),
        (lambda: Study(SPACE).ask(context=TASKS[0]), r"Study\(context="),
        (lambda: Study(SPACE, context=SPACE), "both chosen and"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert len(study.history) == 1

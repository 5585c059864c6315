"""Batches that are filled from shortlists, against one full search for each point."""

import pytest
import torch
from torch.testing import assert_close

from benchmarks.speed.counting import Counts
from tests.helpers import points, results
from torchkb import BernoulliGP, Integer, KnowledgeGradient, LevelSet, Real, Study, qKLUCB, select
from torchkb.acquisition import lookahead

MAKERS = {
    "index": lambda model, X: qKLUCB(model, X_pending=X[:2], trials=5, pending_trials=[3, 9]),
    "gradient": lambda model, X: KnowledgeGradient(model, X[:20], X[:2]),
    "level": lambda model, X: LevelSet(model, 0.5, X[:20], X[:2], trials=5),
}


def one_at_a_time(acq, q, **where):
    given, picks = acq.X_pending, []
    for _ in range(q):
        picks.append(select(acq, **where))
        acq.set_X_pending(torch.cat([given, *(x for x, _ in picks)]))
    acq.set_X_pending(given)
    return [torch.cat(column) for column in zip(*picks, strict=True)]


@pytest.mark.parametrize("effect", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_among_few_choices_a_batch_is_exact(name, effect):
    X, S, N = results(15)
    choices = torch.cat([X, points(100, 2, seed=4)])
    acq = MAKERS[name](BernoulliGP(X, S, N, point_effect=effect), choices)
    assert_close(select(acq, 20, choices=choices), one_at_a_time(acq, 20, choices=choices))


@pytest.mark.parametrize(
    "where", [{"choices": points(20_000, 3, seed=4)}, {"bounds": [[0] * 3, [1] * 3], "seed": 0}]
)
def test_a_large_batch_is_nearly_as_good_as_a_full_search_for_each_point(where):
    acq = MAKERS["index"](BernoulliGP(*results(130, 3, 2)), points(2, 3))
    (X, values), (_, full) = select(acq, 40, **where), one_at_a_time(acq, 40, **where)
    assert_close(acq(X)[0], values.mean())
    assert values.mean() > full.mean() - 0.004


def test_the_operations_of_a_batch_grow_no_faster_than_it():
    study, launches = Study(dict.fromkeys("abc", Real(0, 1)), seed=0), []
    study.optimize(lambda p: p["a"] > 0.5, 12, progress=False)
    for q in (50, 200):
        with Counts() as counts:
            batch = study.ask(q)
        launches.append(counts.launches)
        for suggestion in batch:
            study.cancel(suggestion)
    assert launches[1] < min(4 * launches[0], 200 * 400)


def test_a_large_batch_can_be_distinct():
    study = Study(dict.fromkeys("ab", Integer(0, 14)), seed=0)
    study.optimize(lambda p: p["a"] > 9, 12, progress=False)
    tried = {tuple(r.params.values()) for r in study.history}
    batch = {tuple(s.params.values()) for s in study.ask(150, repeat=False)}
    assert len(batch - tried) == 150


def test_very_many_pending_points_are_read_through_some_of_them(monkeypatch):
    model, test, pending = (
        BernoulliGP(*results(20)),
        points(200, 1, 2, seed=2),
        points(700, 2, seed=3),
    )
    found = qKLUCB(model, X_pending=pending)(test)
    monkeypatch.setattr(lookahead, "_EXACT", 700)
    exact, without = qKLUCB(model, X_pending=pending)(test), qKLUCB(model)(test)
    assert 0 < (found - exact).norm() < 0.02 * (without - exact).norm()


@pytest.mark.parametrize("name", MAKERS)
def test_the_values_of_copies_are_those_of_the_whole_batch(name):
    choices = points(40, 2, seed=4)
    acq = MAKERS[name](BernoulliGP(*results(15)), choices)
    X, values = select(acq, 300, choices=choices)
    assert torch.equal(X[::2], X[1::2])
    acq.set_X_pending(torch.cat([choices[:2], X[:-1]]))
    assert_close(acq(X[-1:]), values[-1:])

"""What every strategy must do, on every kind of domain."""

import numpy as np
import pytest
import torch

from benchmarks.speed.counting import Counts
from torchkb import Choice, Integer, Real, Study, bandits
from torchkb.answers import recommendation
from torchkb.domains import Space, Table
from torchkb.engine import Engine, Result
from torchkb.engine.policy import strategies

DOMAINS = {
    "box": Space({"x": Real(0, 10), "y": Real(1, 100, log=True)}),
    "mixed": Space({"x": Real(0, 10), "n": Integer(1, 5), "kind": Choice([*"abc"])}),
    "lattice": Space({"x": Integer(0, 10), "kind": Choice([False, True])}),
    "table": Table({"x": [*range(11)] * 2, "kind": ["a"] * 11 + ["b"] * 11}),
}


def rate(params):
    return 0.05 + 0.8 * np.exp(-(((params["x"] - 7) / 2.5) ** 2))


def play(engine, rounds, q=2, trials=40):
    for told in range(rounds):
        engine = engine.advance()
        settings = engine.propose(q, trials, [], q * told)
        assert len(settings) == q
        for setting in settings:
            assert engine.domain.check(setting.params) == setting
        wanted = [round(trials * rate(setting.params)) for setting in settings]
        counts = wanted if engine.maximize else [trials - count for count in wanted]
        pairs = zip(settings, counts, strict=True)
        engine = engine.observe([Result(*pair, trials, told, told) for pair in pairs])
    return engine


@pytest.mark.parametrize("kind", DOMAINS)
@pytest.mark.parametrize("name", sorted({*strategies.NAMES} - {"discover", "threshold"}))
def test_a_strategy_is_legal_repeatable_and_finds_the_peak(name, kind):
    state, maximize = torch.get_rng_state(), kind != "lattice"
    engine = play(Engine.new(DOMAINS[kind], strategies.named(name), maximize=maximize), 7).advance()
    pending = [(setting, 1000) for setting in engine.propose(2, 40, [], 14)]
    later = engine.propose(2, 40, pending, 16)
    best = recommendation.recommend(engine, 0.95)
    assert rate(best.params) > 0.7
    assert best.lower < best.mean < best.upper
    assert (best.mean > 0.5) == maximize
    assert engine.propose(2, 40, pending, 16) == later
    assert torch.equal(state, torch.get_rng_state())


def test_an_engine_is_a_value():
    first = play(Engine.new(DOMAINS["box"], strategies.named("klucb")), 4)
    answer = recommendation.recommend(first, 0.9)
    assert play(first, 3).trials == first.trials + 240
    assert recommendation.recommend(first, 0.9) == answer


@pytest.mark.parametrize("trials", [1, 10, 50])
def test_a_study_and_the_arena_choose_the_same_arms(trials):
    axis = torch.linspace(0, 1, 6, dtype=torch.float64)
    arms, random = torch.cartesian_prod(axis, axis), np.random.default_rng(0)
    study, zeros = Study(candidates=arms, seed=5), arms.new_zeros(2, 1, len(arms))
    history = bandits.History(arms, *zeros, 5000, torch.Generator().manual_seed(5), batch=trials)
    indices = bandits.ClassifierKLUCB().indices(history)
    for _ in range(30):
        (suggestion,), index = study.ask(trials=trials), next(indices)[0]
        assert index[suggestion.index] >= index.max() - 1e-6
        successes = random.binomial(trials, rate({"x": 10 * suggestion.params["x0"]}))
        study.tell(suggestion, successes)
        history.record(torch.tensor([[suggestion.index]]), arms.new_tensor([[successes]]))
    assert len({record.index for record in study.history}) > 6


def long_study(count, **options):
    study, random = (
        Study(dict.fromkeys("abcdef", Real(0, 1)), seed=0, **options),
        np.random.default_rng(0),
    )
    X = random.random((count, 6))
    study.tell([dict(zip("abcdef", x, strict=True)) for x in X], random.random(count) < X[:, 0])
    return study


def go_on(study, rounds):
    for _ in range(rounds):
        (suggestion,) = study.ask()
        luck = np.random.default_rng(suggestion.id).random()
        study.tell(suggestion, luck < suggestion.params["a"])
    return [record.params for record in study.history]


def test_results_of_a_kalman_step_reach_the_answer_and_a_resumed_study_goes_on_exactly(tmp_path):
    study = long_study(120, storage=tmp_path / "s.db")
    go_on(study, 5)
    assert study._synced.engine().tracker.anchor.known == 120
    assert study._synced.engine().tracker.model.train_trials.sum() == 125
    assert go_on(Study(storage=tmp_path / "s.db"), 12) == go_on(long_study(120), 17)


def test_a_round_takes_few_operations_and_waits():
    go_on(study := long_study(150), 1)
    with Counts() as counts:
        go_on(study, 24)
    assert counts.launches < 24 * 1300
    assert counts.waits < 24 * 14 + 2 * 5  # Two of the rounds may probe.

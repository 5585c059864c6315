"""The guard of docs/theory.md, decision by decision."""

import math

import pytest
import torch

from benchmarks.certified.guarded import Worst
from benchmarks.problems.smooth import kernel, line, smooth
from torchkb import bandits
from torchkb.bandits.policies import guarded
from torchkb.confidence.regret import Counts

ARMS = line(10)


def simulate(policy, problem):
    return bandits.simulate(policy, problem, progress=False)


class Watched:
    """Keeps the counts before each decision, and the scores that `policy` then gave."""

    def __init__(self, policy):
        self.policy, self.seen = policy, []

    def indices(self, history):
        for scores in self.policy.indices(history):
            successes, trials = history.rewards.clone(), history.pulls.clone()
            self.seen.append((Counts(successes, trials - successes, trials), scores))
            yield scores


@pytest.mark.parametrize(
    ("name", "link", "batch"),
    [("middling", "identity", 100), ("rare", "identity", 2000), ("high", "logit", 2000)],
)
def test_theorem_7_holds_for_a_proposer_of_the_worst_arm(name, link, batch, monkeypatch):
    rates, norm = smooth(name, ARMS, 1, link=link)
    problem, built = bandits.Problem(ARMS, rates, 150 * batch, batch), {}
    guard = bandits.Guarded(policy=Worst(rates), kernel=kernel, norm_bound=norm, link=link)

    def kernel_bounds(arms, successes, trials, build=guarded.kernel_bounds, **assumed):
        built[int(trials.sum())] = bounds = build(arms, successes, trials, **assumed)
        return bounds

    monkeypatch.setattr(guarded, "kernel_bounds", kernel_bounds)
    result, proposals = simulate(watched := Watched(guard), problem), 0
    for counts, scores in watched.seen:
        t, arm = int(counts.trials.sum()), int(scores.argmax())
        if torch.equal(scores, -rates):
            proposals += 1
            allowance = guard.allowance(counts, guard.spectrum(ARMS))
            assert (counts.trials * problem.gaps).sum() <= allowance
        else:  # A block is at an arm that may be best, and at most doubles its trials.
            bounds = built[max(start for start in built if start <= t)]
            assert bounds.upper[0, arm] >= rates.max()
            assert counts.trials[0, arm] <= 2 * bounds.trials[0, arm]
    assert 5 < proposals < 75
    assert result.mean[-1] < 0.4 * problem.horizon * problem.gaps.max()


@pytest.mark.parametrize("policy", [None, bandits.BetaThompson(), bandits.KLUCB()])
def test_an_infinite_budget_repeats_the_proposer_exactly(policy):
    rates, _ = smooth("middling", ARMS, 3)
    problem = bandits.Problem(ARMS, rates, 15 * 500, 500)
    guard = bandits.Guarded(policy=policy, kernel=kernel, norm_bound=2, budget=math.inf)
    alone, under_guard = (
        simulate(p, problem) for p in (policy or bandits.ClassifierKLUCB(), guard)
    )
    assert torch.equal(alone.regret, under_guard.regret)
    assert torch.equal(alone.rewards, under_guard.rewards)


def test_the_allowance_is_the_documented_one():
    trials = torch.full((1, 10), 1e4).double()
    guard = bandits.Guarded(kernel=kernel, norm_bound=2, budget=3)
    gain = bandits.information_gain(kernel, ARMS, trials, ridge=0.2 * 0.8 / 2**2)
    found = guard.allowance(Counts(0.2 * trials, 0.8 * trials, trials), guard.spectrum(ARMS))
    assert found.item() == pytest.approx(3 * math.sqrt((1 + gain) * (1 + 0.16e5)), rel=1e-4)


def test_a_refuted_norm_bound_leaves_a_guard_on_the_counts():
    rates = torch.tensor([[0.2, 0.9, 0.2]]).double()
    guard = bandits.Guarded(policy=Worst(rates), kernel=kernel, norm_bound=0.01)
    assert simulate(guard, bandits.Problem(line(3), rates, 10_000, 500)).pulls[0, 1] >= 8000


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"budget": -1}, "budget must be"),
        ({"budget": math.nan}, "budget must be"),
        ({"norm_bound": 0}, "norm_bound must be"),
        ({"delta": 1}, "delta must be"),
        ({"link": "probit"}, "link must be"),
        ({"kernel": "rbf"}, "kernel must be"),
        ({"policy": bandits.KLUCB}, "policy must be an object"),
    ],
)
def test_bad_settings_are_refused_at_once(setting, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bandits.Guarded(**{"kernel": kernel, "norm_bound": 1} | setting)

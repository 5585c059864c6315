"""What people do with certified bounds."""

import math

import numpy as np
import pytest
import torch
from botorch.optim import optimize_acqf, optimize_acqf_discrete

from benchmarks.problems.smooth import draw, kernel, line, smooth
from tests.helpers import double, hill, points, rbf
from torchkb import CertifiedUCB, ConfidenceSet, bandits, select
from torchkb.confidence import AbbasiYadkoriBounds, DMMBounds, IGPUCBBounds

X = line(9)
RATES = hill(X)
ASSUMED = {"kernel": kernel, "norm_bound": 2.0}


def known(trials=1000, kind=ConfidenceSet, **options):
    return kind(X, (trials * RATES).round(), trials, **(options or ASSUMED))


@pytest.mark.parametrize("kind", [ConfidenceSet, AbbasiYadkoriBounds, DMMBounds, IGPUCBBounds])
def test_updates_and_single_trials_give_the_bounds_of_the_counts(kind):
    rows = X.repeat(20, 1)
    won = points(len(rows)) < hill(rows)
    whole = kind(X, won.view(20, 9).sum(0), 20, **ASSUMED)
    first = kind(rows[:5].numpy(), won[:5].tolist(), **ASSUMED)
    before = first.bounds(X)
    torch.testing.assert_close(first.update(rows[5:], won[5:]).bounds(X), whole.bounds(X))
    torch.testing.assert_close(first.bounds(X), before)


def test_the_ridge_bounds_follow_their_papers():
    rows, at = X.repeat(12, 1), points(5, 1)
    y = (points(len(rows)) < hill(rows) / 4).double()
    K, cross, eye = kernel(rows, rows), kernel(at, rows), torch.eye(len(rows))

    def ridge(a):
        inverse = torch.linalg.inv(K + a * eye)
        spread = (1 - (cross @ inverse * cross).sum(-1)).sqrt()
        return cross @ inverse @ y, spread, torch.logdet(eye + K / a) / 2, a * y @ inverse @ y

    def check(kind, expected, **options):
        lower, upper = kind(rows, y, kernel=kernel, norm_bound=1.0, delta=0.5, **options).bounds(at)
        np.testing.assert_allclose(upper, expected.clamp(max=1), atol=1e-3)
        assert (lower < upper).all()
        assert (upper < 1).any()

    mean, s, gain, _ = ridge(1.02)
    check(IGPUCBBounds, mean + s * (1 + (2 * (gain + 1 + math.log(2))).sqrt() / 2), horizon=100)
    mean, s, gain, fit = ridge(0.25)
    check(AbbasiYadkoriBounds, mean + s * (1 + (2 * gain + 2 * math.log(2)).sqrt()))
    radius = fit + gain / 2 + math.log(2) / 2
    each = [(a, *ridge(a)) for a in np.geomspace(1e-2, 1e3, 200)]
    dmm = [mean + s * ((radius + a - Q) / a).sqrt() for a, mean, s, _, Q in each]
    check(DMMBounds, torch.stack(dmm).amin(0))


def test_a_batch_of_runs_equals_each_run_alone():
    rates, norm = smooth("rare", X, 3)
    S, N = draw(rates, 500)
    together = ConfidenceSet(X, S, N, kernel=kernel, norm_bound=2 * norm).upper(X)
    for run in range(3):
        alone = ConfidenceSet(X, S[run], N[run], kernel=kernel, norm_bound=2 * norm[run])
        np.testing.assert_allclose(together[run], alone.upper(X), rtol=0.01)


def test_training_the_kernel_afterwards_cannot_reach_the_bounds():
    module = rbf(1.0, 0.2)
    bounds, expected = (known(kernel=k, norm_bound=2.0) for k in (module, rbf(1.0, 0.2)))
    module.base_kernel.lengthscale = 5.0
    torch.testing.assert_close(bounds.bounds(line(20)), expected.bounds(line(20)))


@pytest.mark.parametrize(
    "options",
    [
        ASSUMED,
        {"arms": X},
        {**ASSUMED, "arms": X},
        {"kernel": kernel, "norm_bound": 15, "link": "logit"},
    ],
)
def test_the_certified_set_and_the_stopping_rule(options):
    assert known(10**4, **options).above(X, 0.5).tolist() == (RATES > 0.5).tolist()
    assert not known(2, **options).above(X, 0.5).any()
    assert not known(20, **options).epsilon_best(X, 0.02).certified
    best = known(10**5, **options).epsilon_best(X, 0.02)
    assert (best.leader, best.certified) == (RATES.argmax(), True)
    assert best.lower < RATES.max() < best.upper
    assert known(10**5, **options).epsilon_best(X, 0.02, maximize=False).leader == 0


def test_with_no_data_only_the_norm_bounds_the_rate():
    bounds = ConfidenceSet(X[:0], [], kernel=kernel, norm_bound=0.1, center=0.95)
    np.testing.assert_allclose(torch.stack(bounds.bounds(X[:1])), [[0.85], [1.0]])


def test_the_acquisition_finds_the_top_of_the_bound():
    bounds, grid, box = known(), line(201), double([[0], [1]])
    acq, upper = CertifiedUCB(bounds), bounds.upper(grid)
    for x, value in [
        select(acq, choices=grid),
        select(acq, bounds=box, seed=0),
        optimize_acqf_discrete(acq, 1, grid),
        optimize_acqf(acq, box, 1, num_restarts=2, raw_samples=16),
    ]:
        assert x.item() == pytest.approx(grid[upper.argmax()].item(), abs=0.02)
        assert value.item() == pytest.approx(upper.max().item(), abs=1e-3)


def test_the_policy_gains_from_a_true_norm_bound_and_survives_a_refuted_one():
    arms = line(30)
    rates, norm = smooth("middling", arms, 4)
    problem = bandits.Problem(arms, rates, 6000, 20)

    def regret(policy):
        return bandits.simulate(policy, problem, progress=False).regret[:, -1].mean()

    plain = regret(bandits.KLUCB(loglog=3))
    assert regret(bandits.Certified(kernel=kernel, norm_bound=norm, refresh=0.5)) < 0.8 * plain
    assert regret(bandits.Certified(kernel=kernel, norm_bound=0.01, refresh=0.5)) < 1.2 * plain


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": kernel}, "go together"),
        ({"delta": 0.1}, "Give kernel and norm_bound"),
        ({**ASSUMED, "delta": 0}, "delta must be"),
        ({**ASSUMED, "norm_bound": -1}, "norm_bound"),
        ({**ASSUMED, "link": "probit"}, "link must be"),
        ({**ASSUMED, "kernel": lambda a, b: -kernel(a, b)}, "positive semi-definite"),
        ({"arms": X[1:]}, "only rows of arms"),
    ],
)
def test_bad_assumptions_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        known(**options).bounds(X)


def test_too_many_points_are_refused():
    with pytest.raises(ValueError, match="at most 4096"):
        ConfidenceSet(points(5000, 1), torch.zeros(5000), **ASSUMED)

"""The classifier's policies against one unbatched model, read through its public interface."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from benchmarks.search.ablation import without_part
from torchkb import KLUCB, BernoulliGP, bandits
from torchkb.engine import Settings
from torchkb.engine.policy.untried import UntriedBonus
from torchkb.models.inference.sites import TOLERANCE

ARMS = torch.tensor([[0.0], [0.3], [0.4], [1.0]], dtype=torch.float64)
PLAYS = [(0, 1), (1, 6), (3, 0), (1, 8)]
FIRST_FIT = Settings.first_fit
LEVEL = math.log(40)


def classifier(plays):
    arms, successes = zip(*plays, strict=True)
    return BernoulliGP(ARMS[[*arms]], successes, trials=10, point_effect=True)


@pytest.fixture(scope="module")
def latent():
    posterior = classifier(PLAYS).latent_posterior(ARMS)
    return posterior.mean.flatten().numpy(), posterior.distribution.covariance_matrix.numpy()


@pytest.mark.parametrize("decisions", [FIRST_FIT - 1, FIRST_FIT])
@pytest.mark.parametrize("settings", [{}, {"scale": 2.0}])
def test_our_policy_is_the_acquisition_function_on_the_refit_schedule(
    replayed, decisions, settings
):
    plays = (PLAYS * decisions)[:decisions]
    model = classifier(plays).fit() if decisions == FIRST_FIT else classifier(plays)
    expected = KLUCB(model, **settings).scorer()(ARMS[:, None]).numpy()
    plain = Settings(**without_part(UntriedBonus))  # KLUCB lacks the number of arms for that part.
    exact = bandits.ClassifierKLUCB(**settings, _engine=replace(plain, tolerance=TOLERANCE))
    assert expected[replayed(exact, ARMS, plays, batch=10).argmax()] > expected.max() - 2e-3
    # A loop solves its sites only so far that the latent is off by 0.02 standard deviations.
    quick = replayed(bandits.ClassifierKLUCB(**settings, _engine=plain), ARMS, plays, batch=10)
    assert expected[quick.argmax()] > expected.max() - 0.03


def test_latent_ucb(replayed, latent):
    expected = latent[0] + np.sqrt(2 * LEVEL * latent[1].diagonal())
    assert replayed(bandits.LatentUCB(), ARMS, PLAYS, batch=10) == pytest.approx(expected, abs=1e-3)


def test_probability_ucb(replayed, latent):
    def moment(power):
        def integrand(z):
            return special.expit(
                latent[0] + z * latent[1].diagonal() ** 0.5
            ) ** power * stats.norm.pdf(z)

        return integrate.quad_vec(integrand, -9, 9)[0]

    # With 25 failures and 15 successes, the floor and 1 less the ceiling are about Gamma(½, rate).
    rates, share = np.array([35, 25]), moment(1)
    floor, gap = 1 - (1 + 1 / rates) ** -0.5
    of_the_ends = (((1 - share) / rates[0]) ** 2 + (share / rates[1]) ** 2) / 2
    variance = (1 - floor - gap) ** 2 * (moment(2) - share**2) + of_the_ends
    expected = floor + (1 - floor - gap) * share + np.sqrt(2 * LEVEL * variance)
    index = replayed(bandits.ProbabilityUCB(), ARMS, PLAYS, batch=10)
    assert index == pytest.approx(expected, abs=1e-3)


def test_thompson_draws_jointly(seen, latent):
    history = seen(ARMS, [1, 14, 0, 0], [10, 20, 0, 10], runs=4000)
    history.batch = 10
    draws = next(bandits.ClassifierThompson(scale=0.5).indices(history)).numpy()
    white = np.linalg.solve(np.linalg.cholesky(0.5 * latent[1]), (draws - latent[0]).T)
    assert white.mean(1) == pytest.approx(np.zeros(4), abs=0.06)
    assert np.cov(white) == pytest.approx(np.eye(4), abs=0.08)


def test_our_policy_uses_the_structure_that_independent_arms_miss():
    grid = bandits.problems.grid("rare", 6, seed=50)
    problem = bandits.Problem(grid.arms, grid.means, horizon=12_000, batch=200)
    ours, theirs = (
        bandits.simulate(policy, problem, progress=False).mean[-1]
        for policy in (bandits.ClassifierKLUCB(), bandits.BetaThompson())
    )
    assert ours < 0.6 * theirs

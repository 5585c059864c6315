import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from torchkb.answers.sequential import SETTLED, chance_better, growth_needed


@pytest.mark.parametrize(("gain", "error", "comparisons"), [(0.3, 0.1, 1), (-0.2, 0.3, 4)])
def test_the_chance_is_the_posterior_of_its_prior(gain, error, comparisons):
    def density(truth):
        return 2 * norm.pdf(truth, 0, [0.1, 0.3, 1]).mean() * norm.pdf(gain, truth, error)

    better, worse = quad(density, 0, 4)[0], quad(density, -4, 0)[0]
    equal = comparisons * norm.pdf(gain, 0, error)
    assert chance_better(gain, error, comparisons) == pytest.approx(
        better / (better + worse + equal)
    )


def test_many_looks_seldom_settle_equal_settings_unlike_an_interval():
    looks = np.arange(1, 51)
    errors = 0.2 / looks**0.5
    z = np.random.default_rng(0).normal(size=(4000, 50)).cumsum(1) / looks**0.5
    grid = np.arange(1.5, 4, 0.05)
    limits = [next(g for g in grid if chance_better(g * e, e, 1) >= SETTLED) for e in errors]
    assert 0.01 < (z >= limits).any(1).mean() < 0.05
    assert (z >= 1.96).any(1).mean() > 0.12


def test_the_growth_needed_just_settles_a_gain_or_a_loss():
    growth = growth_needed(-0.15, 0.1, 3)
    assert chance_better(0.15, 0.1 / growth**0.5, 3) == pytest.approx(SETTLED)
    assert growth_needed(50, 0.01, 3) == 1
    assert growth_needed(0, 0.1, 1) is None

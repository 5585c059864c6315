"""The steps of the coverage proof, and its conclusion."""

import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.certified.coverage import misses
from benchmarks.certified.width import widths
from benchmarks.problems.smooth import kernel, line
from tests.helpers import double
from torchkb.confidence.arms import arm_bounds
from torchkb.confidence.reference_evidence import expected_log_likelihood, log_evidence


@pytest.mark.parametrize("name", ["rare", "middling", "high"])
def test_adaptive_runs_stay_covered_and_a_shrunken_threshold_is_caught(name):
    runs = 40
    left, missed, shrunken = misses(name, "identity", False, runs, 0, 8, 5, 10**4)
    assert missed <= left <= 0.05 * runs < shrunken


@given(st.floats(-20, 20), st.floats(1e-8, 100), st.integers(0, 1000), st.integers(0, 1000))
def test_the_quadrature_errs_downward(m, v, successes, failures):
    def integrand(z):
        g = m + mpmath.sqrt(v) * z
        loss = successes * mpmath.log1p(mpmath.exp(-g)) + failures * mpmath.log1p(mpmath.exp(g))
        return -loss * mpmath.npdf(z)

    with mpmath.workdps(25):
        exact = float(mpmath.quad(integrand, [*range(-12, 13, 2)]))
    ours = expected_log_likelihood(*double([m, v, successes, successes + failures])).item()
    assert exact * (1 + 0.01 * (1 + v)) - 1e-12 <= ours <= exact


def test_the_evidence_of_all_outcomes_sums_to_at_most_one():
    """Ville's inequality asks no more. The sum's shortfall is what the ELBO loses."""
    trials = double([6, 3, 4])
    successes = torch.cartesian_prod(*(torch.arange(n + 1.0).double() for n in trials))
    orders = (trials + 1).lgamma() - (successes + 1).lgamma() - (trials - successes + 1).lgamma()
    evidence = log_evidence(kernel(line(3), line(3)), successes, trials.expand_as(successes))
    assert 0.7 < (evidence + orders.sum(-1)).exp().sum() <= 1


@pytest.mark.parametrize(("successes", "trials"), [(0, 40), (3, 10), (999, 1000), (10**6, 10**8)])
def test_per_arm_bounds_are_where_the_likelihood_ratio_meets_delta(successes, trials):
    evidence = stats.betabinom.logpmf(successes, trials, 0.5, 0.5)
    for end in arm_bounds(double(successes), double(trials), 0.01):
        if 0 < end < 1:
            ratio = stats.binom.logpmf(successes, trials, end.item()) - evidence
            assert ratio == pytest.approx(math.log(0.01), abs=1e-4)
        else:
            assert end == successes / trials


@pytest.mark.parametrize("name", ["rare", "high"])
def test_extreme_rates_get_far_narrower_bounds_than_sub_gaussian_ones(name):
    found = {label: sum(values) for label, values in widths(name, 10**4, 2, [0.25]).items()}
    assert 2.5 * found["ours"] < found["IGP-UCB"]
    assert found["knowing"] < found["ours"] < found["DMM"]

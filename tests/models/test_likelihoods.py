"""What every likelihood must do. A new file in torchkb/models/likelihoods is tested here."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from tests.helpers import double, implementations
from torchkb.models import likelihoods
from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.likelihoods.likelihood import Likelihood

each_likelihood = pytest.mark.parametrize("kind", implementations(likelihoods, Likelihood))
OUTCOMES, TRIALS = double([0, 1, 3, 40, 0]), double([1, 1, 10, 40, 1000])


@each_likelihood
def test_merged_statistics_have_the_likelihood_of_all_their_results(kind):
    statistics, g = kind().statistics(OUTCOMES, TRIALS), double([[-30, -1, 0.5, 30]])
    together = kind().log_prob(g, statistics.sum(0, keepdim=True))
    assert_close(together, kind().log_prob(g.expand(5, -1), statistics).sum(0, keepdim=True))
    assert_close(statistics[:, 1], TRIALS)
    assert kind().own_estimate(statistics).isfinite().all()


@each_likelihood
@given(mean=st.floats(-12, 12), variance=st.floats(1e-3, 25))
def test_expectations_are_those_of_the_log_likelihood(kind, mean, variance):
    statistics = kind().statistics(OUTCOMES, TRIALS)
    m, v = (double([value] * 5).requires_grad_() for value in (mean, variance))
    z = torch.linspace(-9, 9, 4001).double()
    g = m.unsqueeze(-1) + v.sqrt().unsqueeze(-1) * z
    value = kind().log_prob(g, statistics) @ (-z.square() / 2).softmax(0)
    by_mean, by_variance = torch.autograd.grad(value.sum(), [m, v])
    found = kind().expected(m.detach(), v.detach(), statistics)
    assert_close(tuple(found), (value.detach(), by_mean, -2 * by_variance), atol=1e-4, rtol=2e-3)


@each_likelihood
def test_an_outcome_that_is_no_number_is_named(kind):
    with pytest.raises(ValueError, match="row 1"):
        kind().statistics(double([0, torch.nan]), double([1, 1]))


def test_the_scatter_of_merged_runs_is_pearsons():
    successes, trials = double([300, 90, 520]), double([1000, 200, 1500])
    runs = Binomial().runs(Binomial().statistics(successes, trials).sum(0))
    expected = stats.chi2_contingency(torch.stack([successes, trials - successes]))
    assert float(runs.chi_square) == pytest.approx(expected.statistic, rel=1e-3)
    assert float(runs.degrees) == expected.dof


@pytest.mark.parametrize(("successes", "failures"), [(3, 17), (50, 60), (2, 5000)])
@pytest.mark.parametrize(("m", "v"), [(-20, 4), (-6, 1), (-2, 0.4), (0, 9), (1, 0.01), (9, 4)])
def test_a_saturating_rate_agrees_with_draws_of_its_floor_and_ceiling(successes, failures, m, v):
    likelihood = Binomial(saturates=True)
    rate = likelihood.rate(
        likelihood.statistics(double([successes]), double([successes + failures]))
    )
    z = torch.randn(3, 400_000).double()
    floor, gap = (
        1 - (-row.square() / (2 * b)).exp() for row, b in zip(z, rate.exposures, strict=False)
    )
    draws = floor + (1 - floor - gap) * (m + v**0.5 * z[2]).sigmoid()
    m, v = double([m]), double([v])
    assert_close(rate.mean(m, v)[0], draws.mean(), atol=0.01 * draws.std(), rtol=0)
    lower, upper = (rate.quantile(m, v, double(end)) for end in (-1.96, 1.96))
    assert 0.92 < ((lower < draws) & (draws < upper)).double().mean() < 0.995
    width = draws.quantile(0.975) - draws.quantile(0.025)
    assert float(upper - lower) == pytest.approx(float(width), rel=0.15)

"""Against SciPy's root finder and normal distribution."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import norm

from tests.helpers import double
from torchkb.numerics.normal_mixture import NormalMixture

components = st.lists(
    st.tuples(st.floats(1e-4, 1), st.floats(-20, 20), st.floats(0.01, 10)), min_size=1, max_size=6
)


def mixture_of(parts):
    weights, m, deviations = double(parts).T.unsqueeze(1)
    return NormalMixture(weights / weights.sum(), m, deviations.square())


def cdf(parts, x):
    weights, m, deviations = np.array(parts).T
    return weights @ norm.cdf(x, m, deviations) / weights.sum()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(components, st.floats(-5, 5))
def test_a_quantile_has_its_probability(parts, z):
    found = mixture_of(parts).quantiles(double([z]))[0]
    assert norm.ppf(cdf(parts, found.item())) == pytest.approx(z, abs=1e-5)
    assert mixture_of(parts).above(found).item() == pytest.approx(norm.sf(z), rel=1e-4)


def test_a_quantile_has_the_slope_of_the_true_one():
    def median(shift):
        return brentq(lambda x: cdf([(0.3, shift, 1), (0.7, 2, 0.5)], x) - 0.5, -9, 9)

    weights, m, v = mixture_of([(0.3, 1, 1), (0.7, 2, 0.5)])
    NormalMixture(weights, m.requires_grad_(), v).quantiles(double([0])).sum().backward()
    assert m.grad[0, 0] == pytest.approx((median(1.001) - median(0.999)) / 0.002, rel=1e-4)


def test_draws_follow_the_mixture():
    parts = [(0.8, 0, 1), (0.2, 1, 3)]
    scores = torch.linspace(-3.5, 3.5, 50, dtype=torch.float64).unsqueeze(-1)
    chances = [cdf(parts, x) for x in mixture_of(parts).draws(scores).flatten().tolist()]
    assert norm.ppf(chances) == pytest.approx(scores.flatten().numpy(), abs=0.02)


def test_winsorising_drops_only_the_far_tails():
    mixture = mixture_of([(0.5, 0, 1), (0.5, 0, 10)])
    # Beyond 2, only the wide component is left, and it has half of the weight.
    found = mixture.quantiles(double([-1.96]), reach=2).item()
    assert found == pytest.approx(norm.ppf(2 * norm.cdf(-1.96), 0, 10), abs=1e-6)
    assert mixture_of([(0.97, 0, 1), (0.03, 9, 1)]).quantiles(double([-1.99]), reach=2) > -2

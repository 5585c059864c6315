"""The cheap stand-ins for a solved posterior, against the solved posterior."""

from dataclasses import replace

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.helpers import points, rbf, results
from torchkb import BernoulliGP
from torchkb.models.data.points import Points
from torchkb.models.inference.features import Features
from torchkb.models.inference.sites import RowLikelihood, evaluate
from torchkb.models.posterior.upper_bounds import loose_marginals
from torchkb.models.prior.terms import Prior


@given(st.integers(0, 999), st.booleans(), st.sampled_from(["logit", "probit"]))
def test_a_kalman_step_is_exact_at_its_sites_and_near_a_solve(seed, effect, link):
    X, S, N = results(86, 2, 4, seed)
    X[-2:] = X[[0, -3]]  # repeats of an old point and of a new one
    model = BernoulliGP(X[:80], S[:80], N[:80], point_effect=effect, link=link)
    updated = model.updated(Points(X[80:]), S[80:, 0], N[80:, 0])
    assume(updated is not None)
    quick, solved = (
        updated.process(),
        model.condition_on_observations(X[80:], S[80:], N[80:]).process(),
    )
    m, old_m = solved.marginals(X)[0], model.process().marginals(X)[0]
    assert (quick.marginals(X)[0] - m).norm() < 0.5 * (old_m - m).norm()

    rows, where = quick.rows, quick.rows.points
    outcomes = RowLikelihood(quick.likelihood, rows.statistics)
    exact = evaluate(Features(quick.prior, where, where), outcomes, rows.sites)
    at_a_known_scale = replace(quick, scale_weights=0 * quick.scale_weights)
    assert_close(at_a_known_scale.marginals(rows.X), (exact.m, exact.v), atol=1e-4, rtol=0)


def test_a_kalman_step_takes_a_likely_result_and_refuses_a_surprise():
    model, x = BernoulliGP(*results(80)), points(1, 2, seed=9)
    hundred, rate = torch.full((1,), 100.0).double(), model.predict(x).mean
    assert model.updated(Points(x), (100 * rate).round(), hundred) is not None
    assert model.updated(Points(x), hundred * (rate < 0.5), hundred) is None


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("trials", "shift"), [(1, 0), (100, 0), (10**6, 0), (10, 1000)])
def test_the_bounds_are_above_the_marginals_and_close_to_the_mean(sign, trials, shift):
    X = points(300, 4) + shift
    process = BernoulliGP(X, (trials * X.frac()[:, 0]).round(), trials).process()
    test = torch.cat([X, 3 * points(50_000, 4, seed=1) - 1 + shift])
    (m, v), (above_m, above_v) = process.marginals(test), loose_marginals(process, sign)(test)
    assert (above_v >= v - 1e-9).all()
    assert -1e-7 < (above_m - sign * m).min() <= (above_m - sign * m).max() < 0.15


def test_the_bounds_use_single_precision_only_where_that_is_accurate(monkeypatch):
    process, test = BernoulliGP(*results(200)).process(), points(99, 2)
    m, product = process.marginals(test)[0], Prior.product
    assert (loose_marginals(process, 1)(test)[0] - m).min() > 1e-7

    def coarse(prior, Z, columns, dtype):  # as a GPU's TF32 products are
        exact = product(prior, Z, columns, dtype)
        return exact if dtype == torch.float64 else lambda at: exact(at).bfloat16().float()

    monkeypatch.setattr(Prior, "product", coarse)
    assert_close(loose_marginals(process, 1)(test)[0], m)


def test_the_shift_for_the_priors_scale_is_the_means_slope_in_that_scale():
    X, S, N = results(20, trials=1000)
    base, larger = (BernoulliGP(X, S, N, covar_module=rbf(v)) for v in (0.2, 0.202))
    kernel = base.model.prior.effects
    kernel.specification = replace(kernel.specification, scale_spread=0.01)
    process = base.process()
    shift = (process.block(Points(X)) @ process.scale_weights)[:, 0]
    change = larger.process().marginals(X)[0] - process.marginals(X)[0]
    assert (shift - change).norm() < 0.1 * change.norm()

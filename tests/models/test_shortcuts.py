"""The cheap stand-ins for a solved belief, against the solved belief."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.helpers import points, rbf, results
from torchkb import BernoulliGP
from torchkb.models.features import Features
from torchkb.models.screen import loose_marginals
from torchkb.models.sites import Counts, evaluate
from torchkb.models.sketch import sketch
from torchkb.models.surface import Surface


@given(st.integers(0, 999), st.booleans(), st.sampled_from(["logit", "probit"]))
def test_a_sketch_is_exact_at_its_sites_and_near_a_solve(seed, effect, link):
    X, S, N = results(86, 2, 4, seed)
    X[-2:] = X[[0, -3]]  # repeats of an old point and of a new one
    model = BernoulliGP(X[:80], S[:80], N[:80], point_effect=effect, link=link)
    quick = sketch(model.belief(), X[80:], S[80:, 0], N[80:, 0])
    assume(quick is not None)
    solved = model.condition_on_observations(X[80:], S[80:], N[80:]).belief()
    m, old_m = solved.marginals(X)[0], model.belief().marginals(X)[0]
    assert (quick.marginals(X)[0] - m).norm() < 0.5 * (old_m - m).norm()

    rows = quick.rows
    features, counts = Features(quick.prior, rows.X, rows.X), Counts(quick.link, *rows[1:3])
    exact = evaluate(features, counts, rows.sites)
    assert_close(quick.marginals(rows.X), (exact.m, exact.v), atol=1e-4, rtol=0)


def test_a_sketch_takes_a_likely_result_and_refuses_a_surprise():
    belief, x = BernoulliGP(*results(80)).belief(), points(1, 2, seed=9)
    hundred, rate = torch.full((1,), 100.0).double(), belief.link.mean(*belief.marginals(x))
    assert sketch(belief, x, (100 * rate).round(), hundred) is not None
    assert sketch(belief, x, hundred * (rate < 0.5), hundred) is None


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("trials", "shift"), [(1, 0), (100, 0), (10**6, 0), (10, 1000)])
def test_the_screen_is_above_the_marginals_and_close_to_the_mean(sign, trials, shift):
    X = points(300, 4) + shift
    belief = BernoulliGP(X, (trials * X.frac()[:, 0]).round(), trials).belief()
    test = torch.cat([X, 3 * points(50_000, 4, seed=1) - 1 + shift])
    (m, v), (above_m, above_v) = belief.marginals(test), loose_marginals(belief, sign)(test)
    assert (above_v >= v - 1e-9).all()
    assert -1e-7 < (above_m - sign * m).min() <= (above_m - sign * m).max() < 0.15


def test_the_screen_uses_single_precision_only_where_that_is_accurate(monkeypatch):
    belief, test = BernoulliGP(*results(200)).belief(), points(99, 2)
    m, single = belief.marginals(test)[0], Surface.in_single_precision
    assert (loose_marginals(belief, 1)(test)[0] - m).min() > 1e-7

    def coarse(*arguments):  # as a GPU's TF32 products are
        read = single(*arguments)
        return lambda X: (*read(X)[:2], read(X)[2].bfloat16().float())

    monkeypatch.setattr(Surface, "in_single_precision", coarse)
    assert_close(loose_marginals(belief, 1)(test)[0], m)


def test_a_bolder_mean_is_that_of_a_larger_prior():
    X, S, N = results(20, trials=1000)
    base, larger = (BernoulliGP(X, S, N, covar_module=rbf(v)).belief() for v in (0.2, 0.202))
    m, bolder, moved = (b.marginals(X)[0] for b in (base, base.bolder(0.01), larger))
    assert (bolder - moved).norm() < 0.1 * (m - moved).norm()

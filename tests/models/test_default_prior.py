"""The default prior and its doubt, against the formula written out and against sampling."""

import math

import pytest
import torch
from botorch.exceptions import InputDataWarning
from gpytorch.kernels import MaternKernel
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

from tests.helpers import double, elliptical_slice, line, points, rbf, results
from torchkb import BernoulliGP
from torchkb.models.doubt import LogNormal, Uncertain
from torchkb.models.evidence import site_evidence
from torchkb.models.fitting import _Search
from torchkb.models.priors import Hyperpriors, Layout
from torchkb.models.sites import Counts
from torchkb.models.surface_kernel import SurfaceKernel
from torchkb.numerics.links import LINKS


def certain_kernel(X, seed, layout):
    kernel = SurfaceKernel(X, LINKS["logit"], layout, Hyperpriors()).requires_grad_(False)
    kernel.sizes.centre.copy_(2 * points(6 + X.shape[-1], seed=seed) - 1)
    kernel.sizes.log_width.fill_(-30)
    return kernel


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([1.0, 0.5, 0.0, -1.0]))
def test_the_fused_prior_is_its_formula(seed, d, dome):
    X = points(7, d, seed=seed)
    kernel = certain_kernel(X, seed, Layout((True,) * d, d, (dome,) * d))
    roughness, amplitude, pairs, tilt, length, constant, *w = kernel.sizes.moments()[0]
    w = torch.stack(w) / torch.stack(w).square().mean().sqrt()
    a, u = amplitude * w / d**0.5, X - 0.5
    q, waves = 1 / 3 - 4 * u**2, [(k * math.pi * X).cos() for k in (3, 4)]
    mean, products = dome * q @ a, (a * u)[:, :, None] * (a * u)[:, None]
    terms = [
        0.7 * mean[:, None],
        0.7 * a * q,
        tilt * a * u,
        0.15 * a * waves[0],
        0.09 * a * waves[1],
    ]
    terms = torch.cat([*terms, 2 * pairs * products.flatten(1) / amplitude], -1)
    matern = MaternKernel(2.5, ard_num_dims=d).double().initialize(lengthscale=length * d**0.5 / w)
    envelope = (Hyperpriors().focus * abs(dome) * q.mean(-1)).exp()
    rough = roughness * envelope.outer(envelope) * matern(X).to_dense()
    expected = constant + terms @ terms.T + rough
    assert_close(kernel(X).to_dense(), expected, atol=1e-6, rtol=1e-6)
    assert_close(kernel(X, diag=True), expected.diagonal(), atol=1e-6, rtol=1e-6)
    assert_close(kernel.surface().mean(X), mean)


def test_random_features_have_the_priors_covariance():
    X = torch.cat([points(6, 2), torch.eye(3).double().repeat(2, 1)], -1)
    surface = certain_kernel(X, 0, Layout.guessed(X.repeat(2, 1), 1)).surface()
    assert surface.numbers.tolist() == [0, 1]
    features = surface.random_features(1_200_000)(X)
    assert_close(features @ features.T, surface.against(X)(X), atol=0.03, rtol=0)


def test_the_divergence_is_torchs():
    held = Uncertain([LogNormal(2, 0.5), LogNormal(1, 3)], line(1)).requires_grad_(False)
    held.centre.copy_(double([1, -2])), held.log_width.copy_(double([-1, 0]))
    normal = torch.distributions.Normal
    posterior = normal(
        held.log_median + held.spread * held.centre, held.spread * held.log_width.exp()
    )
    expected = torch.distributions.kl_divergence(posterior, normal(held.log_median, held.spread))
    assert_close(held.divergence(), expected)


@pytest.mark.parametrize("inducing", [4, 3])
def test_the_evidence_is_near_monte_carlo_also_under_another_prior_than_the_sites(inducing):
    X, S, N = line(4), double([0, 1, 7, 2]), double([3, 1, 10, 4])
    sites = BernoulliGP(X, S, N, covar_module=rbf(2, 0.5)).belief().q.sites
    for variance in (1, 2, 5):
        prior = (
            BernoulliGP(X, S, N, covar_module=rbf(variance, 0.5), point_effect=True).belief().prior
        )
        K = prior.covariance.against(X)(X) + prior.effect * torch.eye(4)
        g = torch.randn(400_000, 4).double() @ torch.linalg.cholesky(K).T
        expected = (S * logsigmoid(g) + (N - S) * logsigmoid(-g)).sum(-1).exp().mean().log()
        Z = X if inducing == 4 else X[:inducing]
        found = site_evidence(prior, X, Z, Counts(LINKS["logit"], S, N), sites)
        assert found.item() == pytest.approx(expected.item(), abs=0.03)


@pytest.mark.parametrize("inducing", [12, 30])
def test_the_doubts_gradient_is_the_slope_of_its_loss(inducing):
    latent = BernoulliGP(*results(), point_effect=True).model
    search = _Search(latent.prior, torch.Size(), latent.link)
    x = search.pack(dict(latent.prior.named_parameters())) - 0.2
    search.use(latent.rows, inducing, x)
    steps = 1e-4 * torch.eye(len(x))
    slopes = [search.mean_loss(x + h)[0] - search.mean_loss(x - h)[0] for h in steps]
    assert_close(search.mean_loss(x)[1], torch.stack(slopes) / 2e-4, atol=1e-3, rtol=1e-3)


def test_predictions_are_near_mcmc_over_hyperparameters_and_latents():
    X, S, N, layout = line(9), double([1, 3, 6, 5, 2]), 8, Layout((True,), 1, (1.0,))

    def latent(z):
        """From 7 standard normals for the hyperparameters, and 9 for the whitened latent."""
        kernel = SurfaceKernel(X.expand(len(z), -1, -1), LINKS["logit"], layout, Hyperpriors())
        kernel.requires_grad_(False).sizes.centre.copy_(z[:, :7]), kernel.sizes.log_width.fill_(-30)
        prior = kernel.surface()
        root = torch.linalg.cholesky(prior.against(X)(X) + 1e-6 * torch.eye(9))
        return prior.mean(X) + (root @ z[:, 7:, None]).squeeze(-1)

    def likelihood(z):
        g = latent(z)[:, ::2]
        return (S * logsigmoid(g) + (N - S) * logsigmoid(-g)).sum(-1)

    rates = latent(elliptical_slice(torch.eye(16).double(), likelihood, 1000, 200)).sigmoid()
    found = BernoulliGP(X[::2], S, N).fit().predict(X, coverage=0.9)
    assert_close(found.mean, rates.mean(0), atol=0.035, rtol=0)
    inside = ((found.lower < rates) & (rates < found.upper)).double().mean(0)
    assert_close(inside, torch.full_like(inside, 0.9), atol=0.05, rtol=0)


def widening(trials, **options):
    """The width of `predict`'s intervals over that of the latent posterior's, in the log odds."""
    X = points(30, 2)
    successes = (trials * (4 * X[:, 0] - 2).sigmoid()).round()
    model = BernoulliGP(X, successes, trials, **options).fit()
    found, latent = model.predict(X), model.latent_posterior(X)
    return (found.upper.logit() - found.lower.logit()) / (2 * 1.959964 * latent.variance.sqrt().T)


def test_intervals_allow_for_the_priors_scale_until_results_settle_the_rate():
    few, many = widening(1), widening(10**5)
    assert few.min() >= 1 - 1e-6
    assert few.mean() > 1.1
    assert many.mean() < 1.02


def test_a_users_kernel_is_taken_at_its_word():
    ratios = widening(1, covar_module=MaternKernel())
    assert_close(ratios, torch.ones_like(ratios))


def test_doubt_shrinks_with_the_data():
    def width(n):
        return BernoulliGP(*results(n, trials=50)).fit().covar_module.sizes.log_width.exp().mean()

    assert width(200) < 0.8 * width(3)


@pytest.mark.parametrize(
    "logit",
    [
        lambda X: 12 * (X - 0.5).square().sum(-1) - 3,  # a trough, not a dome
        lambda X: 30 * (X - 0.5).prod(-1),  # nothing adds
        lambda X: 0.1 * X[:, 0],  # tiny
        lambda X: 4 * X.sum(-1) - 6,  # best in a corner
    ],
)
def test_the_data_overrule_the_prior(logit):
    X, test = points(120, 3), points(200, 3, seed=1)
    successes = torch.binomial(torch.full((120,), 200.0).double(), logit(X).sigmoid())
    mean, lower, upper, _ = BernoulliGP(X, successes, 200).fit().predict(test)
    assert (mean - logit(test).sigmoid()).abs().mean() < 0.035
    assert (
        (lower < logit(test).sigmoid()) & (logit(test).sigmoid() < upper)
    ).double().mean() > 0.85


def test_inputs_far_from_the_cube_are_modelled_and_tiny_spans_are_warned_of():
    X = line(20)
    counts = (10 + 80 * X).round()
    assert_close(
        BernoulliGP(X + 1000, counts, 100).fit().predict(X + 1000).mean,
        counts[:, 0] / 100,
        atol=0.05,
        rtol=0,
    )
    with pytest.warns(InputDataWarning, match="spans 0.0001"):
        BernoulliGP(1e-4 * X, counts, 100)


def test_a_fraction_needs_its_option_and_then_counts_as_its_share():
    with pytest.raises(ValueError, match="fractional=True"):
        BernoulliGP([[0.5], [0.5]], [0.5, 0.5])
    draws = BernoulliGP([[0.5]], [0.5], fractional=True).condition_on_observations([[0.5]], [0.5])
    assert_close(
        draws.predict([[0.5]]), BernoulliGP([[0.5]], [1], 2).predict([[0.5]]), atol=1e-3, rtol=1e-3
    )

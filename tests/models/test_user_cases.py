"""Inputs that have broken other classifiers."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.exceptions import InputDataWarning, OptimizationWarning
from botorch.models.transforms import Normalize
from gpytorch.kernels import RBFKernel
from gpytorch.means import ConstantMean
from torch.testing import assert_close

from tests.helpers import arms, assert_same_predictions, double, hill, line, points, rbf, results
from torchkb import KLUCB, BernoulliGP, select

NAN = float("nan")


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize(
    ("labels", "low", "high"),
    [([], 0.5, 0.55), ([1], 0.6, 0.9), ([0] * 40, 0.001, 0.05), ([1] * 40, 0.95, 0.999)],
)
def test_scant_or_one_sided_data(link, labels, low, high):
    X = 0.5 * points(len(labels), 2)
    model = BernoulliGP(X, labels, link=link).fit()
    mean, lower, upper, worth = model.predict(double([[0.25, 0.25]]))
    assert low < mean < high
    assert 0 < lower < mean < upper <= 1
    assert 0 < worth < 400
    x, value = select(KLUCB(model), bounds=[[0, 0], [1, 1]], seed=0)
    assert value > mean
    if len(labels) == 40:
        assert x.max() > 0.6  # outside the corner that the data cover


def test_counts_equal_their_single_trials_in_any_order():
    X, S, N = line(4), [96, 50, 0, 1], [100, 80, 100, 1]
    Y = torch.cat([(torch.arange(n) < s) for s, n in zip(S, N, strict=True)])
    order = torch.randperm(len(Y))
    single = BernoulliGP(X.repeat_interleave(torch.tensor(N), 0)[order], Y[order]).fit()
    assert len(single.train_inputs[0]) == 4
    assert_same_predictions(single, BernoulliGP(X, S, N).fit(), line(11), 1e-7)


@pytest.mark.parametrize(
    ("X", "Y", "trials", "message"),
    [
        *((line(3), [0, bad, bad], None, "Y must be 0 or 1.*row 1") for bad in (-1, 2, 0.5, NAN)),
        (line(3), [0, 1, 6], 5, "Y must be whole numbers from 0 to trials.*row 2"),
        (line(3), [0, 0, 0], [1, -1, 1], "trials must be whole.*row 1"),
        (line(3), [0, 0, 0], [1, 1, 2.5], "trials must be whole.*row 2"),
        ([[0], [NAN], [1]], [0, 1, 0], None, "X must be finite.*row 1"),
        (line(3), [0, 1], None, "Y must have one value for each of the 3 rows"),
        (line(3), [0, 1, 0], [1, 1], "trials must have one value for each of the 3 rows"),
        ([0, 0.5, 1], [0, 1, 0], None, "X must have shape n x d"),
        (line(2), ["yes", "no"], None, "Y must hold real numbers"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(X, Y, trials, message):
    with pytest.raises(ValueError, match=message):
        BernoulliGP(X, Y, trials)
    model = BernoulliGP(line(2), [0, 1])
    before = model.predict(line(5))
    with pytest.raises(ValueError, match=message):
        model.condition_on_observations(X, Y, trials)
    assert_close(model.predict(line(5)), before, atol=0, rtol=0)


def test_bad_arguments_and_sizes_are_refused():
    model = BernoulliGP(line(2), [0, 1])
    for call, message in [
        (lambda: BernoulliGP(line(1), [0], link="tanh"), "link must be"),
        (lambda: BernoulliGP(line(1), [0], num_inducing=10**6), "num_inducing must be"),
        (lambda: model.predict(points(3, 2)), "X has 2 columns"),
        (lambda: model.predict(line(2), coverage=95), "coverage"),
        (lambda: model.posterior(line(10**5)).rsample(), "joint covariance"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.warns(InputDataWarning, match="unit cube"):
        BernoulliGP(100 * line(2), [0, 1])


@pytest.mark.parametrize(
    "held",
    [
        lambda y: y.bool(),
        lambda y: y.long().unsqueeze(-1),
        lambda y: y.float(),
        lambda y: y.numpy().astype(np.uint8),
        lambda y: y.bool().tolist(),
        lambda y: pd.Series(y.numpy()).astype("boolean"),
        lambda y: pd.DataFrame({"won": y.long().numpy()}),
    ],
)
@pytest.mark.parametrize(
    "table", [torch.clone, torch.Tensor.numpy, lambda X: pd.DataFrame(X.numpy())]
)
def test_data_as_people_hold_it(held, table):
    X, Y, _ = results(trials=1)
    assert_same_predictions(BernoulliGP(table(X), held(Y[:, 0])), BernoulliGP(X, Y), table(X), 0)


def test_the_callers_tensors_are_not_shared():
    X, Y, N = results()
    model, twin = BernoulliGP(X, Y, N), BernoulliGP(*results())
    for tensor in (X, Y, N):
        tensor.zero_()
    assert_same_predictions(model, twin, points(5, 2), 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.filterwarnings("error")
def test_copies_and_near_copies(dtype):
    X = torch.cat([torch.full((300, 2), 0.5).double(), 0.5 + 1e-9 * points(20, 2)]).to(dtype)
    model = BernoulliGP(X, torch.arange(320) % 4 == 0).fit()
    assert model.predict(X[:1]).mean.item() == pytest.approx(0.25, abs=0.005)
    assert model.posterior(X[295:]).rsample().isfinite().all()


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_extreme_rates_from_a_million_trials(link, dtype):
    X = line(5).to(dtype)
    model = BernoulliGP(X, [0, 100, 1, 999_900, 10**6], [10**6, 10**6, 2, 10**6, 10**6], link=link)
    mean = model.fit().predict(X.requires_grad_()).mean
    assert mean.dtype == dtype
    assert_close(torch.stack([mean[1], 1 - mean[3]]), mean.new_full((2,), 1e-4), atol=5e-6, rtol=0)
    assert mean[0] < 3e-6
    assert torch.autograd.grad(mean.sum(), X)[0].isfinite().all()


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("level", [-40.0, -15.0, 15.0, 40.0])
def test_far_latents_have_finite_values_and_gradients(link, level):
    mean, X = ConstantMean().initialize(constant=level), line(4).float().requires_grad_()
    model = BernoulliGP(X[:2], [0, 1], link=link, mean_module=mean, covar_module=rbf(0.1))
    values = torch.cat([*model.predict(X), KLUCB(model)(X.unsqueeze(1))])
    assert values.isfinite().all()
    assert torch.autograd.grad(values[:12].sum() + values[16:].sum(), X)[0].isfinite().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_separable_data(seed):
    X = points(20, 1 + seed % 3, seed=seed)
    labels = X[:, 0] > X[:, 0].median()
    mean = BernoulliGP(X, labels).fit().predict(X).mean
    assert mean[labels].mean() > 0.65 > 0.35 > mean[~labels].mean()


def test_a_failed_fit_warns_and_keeps_the_last_state():
    class Fragile(RBFKernel):
        def forward(self, *args, **options):
            return super().forward(*args, **options) * (
                NAN if self.raw_lengthscale.requires_grad else 1
            )

    model = BernoulliGP(*results(), covar_module=Fragile())
    before = model.predict(points(5, 2))
    with warnings.catch_warnings(), pytest.warns(OptimizationWarning, match="last good"):
        model.fit()
    assert_close(model.predict(points(5, 2)), before, atol=1e-4, rtol=1e-3)


def test_early_noise_does_not_stick():
    X, Y, _ = results(300, trials=1)
    Y[:30] = torch.rand(30, 1) < 0.5
    warm = BernoulliGP(X[:30], Y[:30]).fit()
    for start in range(30, 300, 90):
        warm = warm.condition_on_observations(X[start : start + 90], Y[start : start + 90]).fit()
    assert_same_predictions(warm, BernoulliGP(X, Y).fit(), points(50, 2, seed=7), 0.02)


def test_the_fit_finds_the_input_that_matters():
    X = points(500, 3)
    model = BernoulliGP(X, torch.rand(500) < torch.sigmoid(3 * torch.sin(9 * X[:, 1])))
    before = model.elbo()
    lengths = model.fit().covar_module.lengthscale[0]
    assert model.elbo() > before + 10
    assert 4 * lengths[1] < lengths[[0, 2]].min()


def test_a_large_fit_recovers_the_surface():
    X, Y, _ = results(12_000, trials=1)
    test = points(200, 2, seed=3)
    found = BernoulliGP(X, Y, num_inducing=150).fit().predict(test)
    assert (found.mean - hill(test)).abs().mean() < 0.02
    assert ((found.lower < hill(test)) & (hill(test) < found.upper)).double().mean() > 0.85


@pytest.mark.parametrize("effect", [False, True])
def test_conditioning_equals_starting_afresh_and_spares_the_old_model(effect):
    X, Y, N = results(40)
    old = BernoulliGP(X[:30], Y[:30], N[:30], point_effect=effect)
    before = old.predict(X)
    new = old.condition_on_observations(X[20:], Y[20:], N[20:])
    both = (torch.cat([t[:30], t[20:]]) for t in (X, Y, N))
    assert_same_predictions(new, BernoulliGP(*both, point_effect=effect), X)
    new.fit()
    assert_close(old.predict(X), before, atol=0, rtol=0)


def test_the_cost_follows_distinct_points():
    model, X = arms([0] * 20, 1)
    late = model.condition_on_observations(X.repeat(500, 1), torch.ones(10_000))
    assert late.train_trials.tolist() == [501] * 20


def test_an_effect_per_point_learns_that_the_features_are_useless():
    X, rates = points(30, 2), 0.1 + 0.8 * points(30, seed=1)
    model = BernoulliGP(X, (1000 * rates).round(), 1000, point_effect=True).fit()
    assert_close(model.predict(X).mean, rates, atol=0.01, rtol=0)
    beside = model.predict(X + 1e-6)
    assert (beside.upper - beside.lower).min() > 0.4


@pytest.mark.parametrize("inducing", [None, 10])
def test_a_batch_is_its_members(inducing):
    members = [results(20, seed=seed) for seed in (0, 5)]
    members[1][0][10:] = members[1][0][:10]  # fewer distinct points
    batch = BernoulliGP(*map(torch.stack, zip(*members, strict=True)), num_inducing=inducing).fit()
    test = points(4, 1, 3, 2, seed=8)
    mean = batch.posterior(test).mean
    assert mean.shape == (4, 2, 3, 1)
    for i, data in enumerate(members):
        alone = BernoulliGP(*data, num_inducing=inducing).fit()
        assert_close(mean[:, i], alone.posterior(test[:, 0]).mean, atol=0.01, rtol=0)


def test_an_input_transform_is_the_scaling_done_by_hand():
    X, Y, N = results()
    scaling = Normalize(2, bounds=double([[-5, -5], [95, 95]]))
    model = BernoulliGP(100 * X - 5, Y, N, input_transform=scaling)
    model = model.condition_on_observations(100 * X[:3] - 5, Y[:3], N[:3]).fit()
    plain = BernoulliGP(X, Y, N).condition_on_observations(X[:3], Y[:3], N[:3]).fit()
    for mode in (True, False):
        assert_close(model.train(mode).predict(100 * X - 5), plain.predict(X), atol=1e-5, rtol=1e-4)


def test_a_hyperparameter_set_by_hand_takes_effect():
    model = BernoulliGP(*results(), covar_module=rbf(2, 0.3))
    model.predict(points(2, 2))
    model.covar_module.base_kernel.lengthscale = double(0.1)
    assert_same_predictions(model, BernoulliGP(*results(), covar_module=rbf(2, 0.1)), points(9, 2))


def test_no_global_state_changes():
    state = torch.get_rng_state(), [*warnings.filters], torch.get_default_dtype()
    with torch.inference_mode():
        model = BernoulliGP(*results(200)).fit()
        model.predict(points(3, 2))
    select(KLUCB(model), bounds=[[0, 0], [1, 1]], seed=0)
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1:] == (warnings.filters, torch.get_default_dtype())

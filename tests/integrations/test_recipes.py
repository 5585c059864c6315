"""BoTorch's tutorials, with our model in place of theirs. The hill's peak is at 0.7."""

import threading
import warnings

import pytest
import torch
from botorch import acquisition as stock
from botorch import fit_gpytorch_mll
from botorch.acquisition.cost_aware import InverseCostWeightedUtility
from botorch.acquisition.multi_objective.multi_output_risk_measures import MARS
from botorch.acquisition.multi_objective.parego import qLogNParEGO
from botorch.acquisition.risk_measures import CVaR, VaR
from botorch.acquisition.utils import project_to_target_fidelity
from botorch.cross_validation import batch_cross_validation, gen_loo_cv_folds, loo_cv
from botorch.exceptions import InputDataWarning, OptimizationWarning, UnsupportedError
from botorch.models import AffineFidelityCostModel, ModelListGP, SingleTaskGP
from botorch.models.transforms import Normalize, Standardize
from botorch.models.transforms.input import AppendFeatures, InputPerturbation, Warp
from botorch.sampling import IIDNormalSampler, ListSampler, SobolQMCNormalSampler
from gpytorch.kernels import RBFKernel
from gpytorch.mlls import ExactMarginalLogLikelihood, SumMarginalLogLikelihood
from torch.testing import assert_close

from benchmarks.speed.counting import Counts
from tests.helpers import double, hill, hill_model, line, points, rbf, results
from torchkb import (
    KLUCB,
    BernoulliGP,
    Challenger,
    Real,
    Study,
    ThompsonSampling,
    qKLUCB,
    recommend,
    select,
)

pytestmark = pytest.mark.filterwarnings("ignore:A not p.d.")
SHIFTS = double([[-0.1], [0.0], [0.1]])


def sobol(count=64):
    return SobolQMCNormalSampler(torch.Size([count]), seed=0)


def test_an_exact_likelihood_hands_over_to_our_fit():
    X, Y, N = results(12)
    model, member, other = BernoulliGP(X, Y, N), BernoulliGP(X, Y, N), SingleTaskGP(X, X[:, :1])
    fit_gpytorch_mll(mll := ExactMarginalLogLikelihood(model.likelihood, model))
    both, noise = ModelListGP(member, other), other.likelihood.noise.item()
    assert not fit_gpytorch_mll(SumMarginalLogLikelihood(both.likelihood, both)).training
    expected = BernoulliGP(X, Y, N).fit().elbo()
    assert_close([model.elbo(), member.elbo()], [expected, expected])
    assert other.likelihood.noise < noise
    with pytest.raises(UnsupportedError, match=r"Call model\.fit"):
        mll(model(X), (Y[:, 0] > 5).double())


def test_cross_validation_fits_each_fold_as_if_alone():
    X, Y, _ = results(10, trials=1)
    folds = gen_loo_cv_folds(X, Y)
    found = batch_cross_validation(BernoulliGP, ExactMarginalLogLikelihood, folds)
    alone = BernoulliGP(X[1:], Y[1:]).fit().posterior(X[:1])
    assert_close(found.posterior.mean[0], alone.mean, atol=0.01, rtol=0)
    with pytest.raises(UnsupportedError, match="use batch_cross_validation"):
        loo_cv(BernoulliGP(X, Y))


def test_a_regression_models_arguments_are_refused_with_what_to_do():
    X, Y, _ = results(10, trials=1)
    with pytest.raises(UnsupportedError, match=r"no train_Yvar.*pass trials"):
        BernoulliGP(X, Y, train_Yvar=Y)
    with pytest.raises(UnsupportedError, match=r"no outcome_transform.*Leave it out"):
        BernoulliGP(X, Y, outcome_transform=Standardize(1))
    with pytest.raises(ValueError, match="a model of each"):
        BernoulliGP(X, Y.expand(-1, 2))
    with pytest.warns(InputDataWarning, match="unit cube") as caught:
        BernoulliGP(100 * X, Y, outcome_transform=None)
    assert caught[0].filename == __file__


def test_a_list_takes_a_list_of_samplers():
    both = ModelListGP(hill_model(), SingleTaskGP(line(7), -line(7)))
    sampler = ListSampler(sobol(), IIDNormalSampler(torch.Size([64]), seed=1))
    acq = qLogNParEGO(both, line(3), double([1, 0.01]), sampler=sampler)
    assert 0.5 < select(acq, choices=line(21))[0] < 0.85


def cliff(X):
    """Best at 0.8, just before it falls to nothing, and nearly as good from 0.15 to 0.45."""
    x = X[..., 0]
    return 0.05 + 0.65 * ((x - 0.3).abs() < 0.16) + 0.9 * ((x - 0.8).abs() < 0.06)


@pytest.mark.parametrize("run_effect", [False, True])
def test_a_risk_measure_prefers_the_plateau_to_the_spike(run_effect):
    X, shaken = line(21), InputPerturbation(SHIFTS, bounds=double([[0], [1]]))
    model = BernoulliGP(X, (200 * cliff(X)).round(), 200, input_transform=shaken)
    if run_effect:
        model.covar_module.included.fill_(1)
    options = {"sampler": sobol(), "objective": VaR(0.9, 3), "prune_baseline": True}
    acq = stock.qLogNoisyExpectedImprovement(model, line(2), **options)
    assert abs(select(acq, choices=X)[0] - 0.3) < 0.06
    assert acq(X[[6, 16]].unsqueeze(0).requires_grad_()).requires_grad
    with pytest.raises(UnsupportedError, match="risk measure"):
        KLUCB(model)


def test_risk_over_an_appended_input_and_over_two_objectives():
    model = hill_model(2, input_transform=AppendFeatures(line(3)))
    acq = stock.qLogNoisyExpectedImprovement(model, line(2), objective=CVaR(0.3, 3))
    assert abs(select(acq, choices=line(21))[0] - 0.7) < 0.11
    both = ModelListGP(*(hill_model(input_transform=InputPerturbation(SHIFTS)) for _ in range(2)))
    objective = MARS(0.9, 3, [0.5, 0.5], double([[0, 0], [1, 1]]))
    acq = stock.qLogNoisyExpectedImprovement(both, line(2), objective=objective)
    assert abs(select(acq, choices=line(21))[0] - 0.7) < 0.06


@pytest.mark.parametrize("trials", [100, double([[10**9], [3]])])
def test_a_fantasy_of_many_trials_is_a_binomial_count(trials):
    X = double([[0.2], [0.8]])
    model = BernoulliGP(X, [900, 500], 1000, covar_module=rbf())
    fantasy, rate = model.fantasize(X, sobol(256), trials=trials), model.posterior(X)
    n, mean, variance = fantasy.train_trials[0] - 1000, rate.mean[:, 0], rate.variance[:, 0]
    shares = (fantasy.train_targets - model.train_targets) / n
    assert_close(shares.mean(0), mean, atol=0.01, rtol=0)
    assert_close(shares.var(0), variance + mean * (1 - mean) / n, atol=0, rtol=0.15)
    assert_close(fantasy.predict(X).mean.mean(0), mean, atol=0.002, rtol=0)


def test_multi_fidelity_knowledge_gradient_solves_its_fantasies_once():
    model, X = BernoulliGP(*results(12, trials=1)), points(3, 9, 2).requires_grad_()
    acq = stock.qMultiFidelityKnowledgeGradient(
        model,
        sampler=sobol(8),
        num_fantasies=8,
        current_value=double(0.0),
        cost_aware_utility=InverseCostWeightedUtility(AffineFidelityCostModel({1: 1.0}, 5.0)),
        project=lambda X: project_to_target_fidelity(X, {1: 1.0}, 2),
    )
    model.elbo()
    with Counts() as solve:
        model.fantasize(X[:, :1], sobol(8)).elbo()
    with Counts() as whole:
        values = acq(X)
    assert whole.launches < 1.5 * solve.launches
    assert torch.autograd.grad(values.sum(), X)[0][:, 0].abs().min() > 0


class Deep(RBFKernel):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(2, 3)

    def forward(self, x1, x2, **options):
        return super().forward(self.network(x1), self.network(x2), **options)


def test_a_network_in_the_kernel_is_not_trained_silently():
    data, kernel = results(8), Deep()
    with pytest.warns(OptimizationWarning, match="9 weights .* on 8 distinct points"):
        BernoulliGP(*data, covar_module=kernel).fit()
    kernel.network.requires_grad_(False)
    with warnings.catch_warnings(action="error"):
        BernoulliGP(*data, covar_module=kernel, input_transform=Warp(2, [0, 1])).fit()


@pytest.mark.parametrize(
    "make",
    [
        lambda model, box: qKLUCB(model, X_pending=box, pending_trials=[2, 3]),
        lambda model, box: Challenger(model, bounds=box, seed=0),
        lambda model, box: ThompsonSampling(model, seed=0),
        lambda model, box: stock.qLogExpectedImprovement(model, 0.5, sobol(8)),
    ],
)
def test_a_search_is_the_same_in_inference_mode(make):
    def search():
        box = double([[0, 0], [1, 1]])
        model = BernoulliGP(*results(8), input_transform=Normalize(2, bounds=box))
        X, _ = select(make(model, box), 2, bounds=box, seed=0, steps=2)
        model = model.condition_on_observations(X, hill(X) > 0.5)
        return X, recommend(model, bounds=box)

    with torch.inference_mode():
        found = search()
    assert_close(found, search())


@pytest.mark.parametrize("acquisition", ["klucb", "thompson"])
def test_a_study_in_inference_mode_leaves_another_threads_draws_alone(acquisition):
    drawn, done = [], threading.Event()

    def draw():
        while not done.wait(1e-3):
            drawn.append(torch.rand((), dtype=torch.float64).item())

    study = Study(dict.fromkeys("ab", Real(0, 1)), acquisition=acquisition, seed=0)
    (thread := threading.Thread(target=draw)).start()
    try:
        with torch.inference_mode():
            study.tell(*(part.squeeze(-1) for part in results(7)))
            study.ask(2), study.importance()
    finally:
        done.set()
        thread.join()
    assert drawn
    torch.manual_seed(0)
    assert drawn == [torch.rand((), dtype=torch.float64).item() for _ in drawn]

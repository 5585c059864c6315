"""Our pieces in BoTorch and its pieces on ours, on a hill whose peak is at (0.7, 0.7)."""

import pytest
import torch
from botorch import acquisition as stock
from botorch import fit_gpytorch_mll, optim
from botorch.acquisition.multi_objective import logei, qLogNoisyExpectedHypervolumeImprovement
from botorch.exceptions import UnsupportedError
from botorch.generation import MaxPosteriorSampling
from botorch.models import ModelListGP, SingleTaskGP
from botorch.optim.optimize_mixed import optimize_acqf_mixed_alternating
from botorch.sampling import SobolQMCNormalSampler
from botorch.sampling.pathwise import draw_matheron_paths
from gpytorch.mlls import VariationalELBO
from torch.testing import assert_close

from tests.helpers import double, hill, hill_model, line, points, rbf, results
from torchkb import (
    KLUCB,
    BernoulliGP,
    KnowledgeGradient,
    LevelSet,
    ThompsonSampling,
    qKLUCB,
    select,
)

pytestmark = pytest.mark.filterwarnings("ignore:Optimization failed")
BOX = double([[0, 0], [1, 1]])
GRID = torch.cartesian_prod(line(11)[:, 0], line(11)[:, 0])
LEVELS = [0.0, 0.3, 0.7, 1.0]
EFFORT = {"num_restarts": 6, "raw_samples": 128, "options": {"maxiter": 25}}
BELOW_DIAGONAL = [(torch.tensor([0, 1]), double([-1, -1]), -1.0)]

OURS = {
    "qKLUCB": lambda model, pending: qKLUCB(model, X_pending=pending),
    "Thompson": lambda model, pending: ThompsonSampling(model, pending, seed=0),
    "KG": lambda model, pending: KnowledgeGradient(model, GRID[60::2], pending),
    "LevelSet": lambda model, pending: LevelSet(model, 0.6, GRID[::3], pending, trials=20),
}


def on_levels(X):
    return torch.isin(X[..., 0].round(decimals=9), double(LEVELS))


def continuous(acq, q, **options):
    return optim.optimize_acqf(acq, BOX, q, **EFFORT, **options)[0]


# Each optimiser, and the points that it may return.
OPTIMIZERS = {
    "joint": (continuous, lambda X: X[..., 0] >= 0),
    "sequential": (lambda acq, q: continuous(acq, q, sequential=True), lambda X: X[..., 0] >= 0),
    "fixed": (
        lambda acq, q: continuous(acq, q, fixed_features={1: 0.5}),
        lambda X: X[..., 1] == 0.5,
    ),
    "linear": (
        lambda acq, q: continuous(acq, q, inequality_constraints=BELOW_DIAGONAL),
        lambda X: X.sum(-1) <= 1 + 1e-6,
    ),
    "discrete": (
        lambda acq, q: optim.optimize_acqf_discrete(acq, q, GRID, unique=False)[0],
        lambda X: torch.isin(X, GRID).all(-1),
    ),
    "mixed": (
        lambda acq, q: optim.optimize_acqf_mixed(
            acq, BOX, q, fixed_features_list=[{0: x} for x in LEVELS], **EFFORT
        )[0],
        on_levels,
    ),
    "alternating": (
        lambda acq, q: optimize_acqf_mixed_alternating(
            acq,
            BOX,
            {0: LEVELS},
            q=q,
            num_restarts=3,
            raw_samples=64,
            options={"maxiter_alternating": 4},
        )[0],
        on_levels,
    ),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("q", "pending"), [(1, 0), (1, 2), (4, 2)])
@pytest.mark.parametrize("name", OURS)
def test_our_acquisitions_under_botorchs_optimizers(name, q, pending, optimizer):
    waiting = points(pending, 2) if pending else None
    acq, (optimize, allowed) = OURS[name](hill_model(2, trials=4), waiting), OPTIMIZERS[optimizer]
    X = optimize(acq, q)
    assert X.shape == (q, 2)
    assert allowed(X).all()
    assert acq.X_pending is None if waiting is None else torch.equal(acq.X_pending, waiting)
    on_the_grid = select(acq, q, choices=GRID[allowed(GRID)])[0]
    share = 0.95 if name in ("qKLUCB", "Thompson") else 0.6  # the others have many local peaks
    assert acq(X) >= share * acq(on_the_grid)


def test_klucb_takes_batches_from_a_sequential_optimizer():
    X = continuous(KLUCB(hill_model(2)), 3, sequential=True)
    assert (X - 0.7).abs().max() < 0.08


THEIRS = {
    "qLogEI": lambda model: stock.qLogExpectedImprovement(model, best_f=0.8),
    "qLogNEI": lambda model: stock.qLogNoisyExpectedImprovement(model, model.train_inputs[0]),
    "qUCB": lambda model: stock.qUpperConfidenceBound(model, beta=1),
    "qSimpleRegret": stock.qSimpleRegret,
    "PosteriorMean": stock.PosteriorMean,
    "UCB": lambda model: stock.UpperConfidenceBound(model, beta=1),
}


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("name", THEIRS)
def test_botorchs_acquisitions_find_the_peak(name, link):
    assert (continuous(THEIRS[name](hill_model(2, link=link)), 1) - 0.7).abs().max() < 0.08


def test_their_values_are_on_the_scale_of_rates():
    model, X = hill_model(2, trials=5, covar_module=rbf(constant=4)), GRID[70:75].unsqueeze(1)
    latent = model.latent_posterior(X)
    z = torch.special.ndtri((torch.arange(4000).double() + 0.5) / 4000)
    rates = torch.sigmoid(latent.mean[:, 0] + latent.variance[:, 0].sqrt() * z)
    assert_close(stock.PosteriorMean(model)(X), rates.mean(-1), atol=1e-4, rtol=0)
    assert_close(model.posterior(X).variance.flatten(), rates.var(-1), atol=1e-4, rtol=0)
    assert_close(
        model.posterior(X).quantile(double(0.25)).flatten(), rates[:, 1000], atol=1e-3, rtol=0
    )
    improvement = stock.qLogExpectedImprovement(model, best_f=0.5)(X).exp()
    assert_close(improvement, (rates - 0.5).clamp(min=0).mean(-1), atol=1e-3, rtol=0)
    flip = stock.objective.ScalarizedPosteriorTransform(double([-2]), offset=1)
    assert_close(stock.PosteriorMean(model, flip)(X), 1 - 2 * rates.mean(-1), atol=1e-4, rtol=0)


def test_fantasies_are_outcomes_and_average_to_the_present():
    model, X, test = hill_model(2, trials=3), points(2, 1, 2, seed=2), points(5, 2, seed=3)
    fantasy = model.fantasize(X, SobolQMCNormalSampler(torch.Size([128]), seed=0))
    assert fantasy.batch_shape == (128, 2)
    outcomes = fantasy.train_targets[..., -1]
    assert set(outcomes.flatten().tolist()) == {0, 1}
    assert_close(outcomes.mean(0), model.posterior(X).mean.flatten(), atol=0.04, rtol=0)
    assert_close(
        fantasy.predict(test).mean.mean(0),
        model.predict(test).mean.expand(2, 5),
        atol=0.005,
        rtol=0,
    )
    alone = model.condition_on_observations(X[1], outcomes[0, 1:])
    assert_close(fantasy.predict(test).mean[0, 1], alone.predict(test).mean, atol=1e-4, rtol=0)
    assert model.fantasize(X[:, :0], SobolQMCNormalSampler(torch.Size([3]))).batch_shape == (3, 2)


def test_botorchs_knowledge_gradient_looks_at_the_contenders():
    model = BernoulliGP(line(3), [3, 1, 55], [5, 40, 100])
    acq = stock.qKnowledgeGradient(model, num_fantasies=16)
    values = acq.evaluate(line(3).unsqueeze(1), bounds=BOX[:, :1], num_restarts=2, raw_samples=16)
    assert values.argmax() == 0
    assert 0.55 < values[0] < 0.65
    # Its one-shot search is local in each fantasy's answer, so it needs a surface with one peak.
    acq = stock.qKnowledgeGradient(hill_model(trials=10), num_fantasies=16)
    x, _ = optim.optimize_acqf(
        acq, BOX[:, :1], 1, num_restarts=4, raw_samples=64, options={"maxiter": 25}
    )
    assert abs(x - 0.7) < 0.3


def test_posterior_sampling_and_paths():
    model = hill_model(2, trials=30)
    assert hill(MaxPosteriorSampling(model)(GRID, num_samples=20)).mean() > 0.75
    model.posterior(points(4, 3, 2))
    rates, posterior = draw_matheron_paths(model, torch.Size([2000]))(GRID), model.posterior(GRID)
    assert_close(rates.mean(0), posterior.mean[:, 0], atol=0.01, rtol=0)
    assert_close(rates.std(0), posterior.variance[:, 0].sqrt(), atol=0.02, rtol=0)


@pytest.mark.filterwarnings("ignore:A not p.d., added jitter")
def test_it_constrains_a_yield_that_failed_runs_do_not_have():
    X = line(20)
    worked = X[:, 0] < 0.6
    both = ModelListGP(SingleTaskGP(X[worked], X[worked]), BernoulliGP(X, worked).fit())
    assert worked.sum() == 12
    objective = stock.objective.LinearMCObjective(double([1, 0]))
    best = {}
    for constraints in (None, [lambda Z: 0.5 - Z[..., 1]]):
        acq = stock.qLogNoisyExpectedImprovement(
            both, X[worked], objective=objective, constraints=constraints
        )
        best[bool(constraints)] = select(acq, choices=line(101))[0]
    assert 0.55 < best[True] < 0.7 < best[False]


def test_it_is_one_objective_of_two(monkeypatch):
    monkeypatch.setattr(logei, "_load_attempted", True, raising=False)  # skip a minute of C++
    X = line(7)
    both = ModelListGP(hill_model(), SingleTaskGP(X, -X))
    acq = qLogNoisyExpectedHypervolumeImprovement(both, double([0, -1.1]), X)
    values = acq(double([[[0.42]], [[0.58]], [[0.92]]]))  # the last is dominated
    assert values[:2].min() > values[2] + 2
    assert_close(both.posterior(X).mean[:, 0], hill(X), atol=0.01, rtol=0)


@pytest.mark.filterwarnings("ignore:Data .outcome observations. is not standardized")
def test_a_model_list_conditions_it():
    X, new, Y = line(7), double([[0.1], [0.9]]), double([[1, -0.1], [0, -0.9]])
    model = hill_model(trials=3)
    both = ModelListGP(model, SingleTaskGP(X, -X, outcome_transform=None))
    before = both.posterior(new).mean[:, 0]
    after = both.condition_on_observations([new, new], Y).posterior(new).mean[:, 0]
    assert after[0] > before[0]
    assert_close(after, model.condition_on_observations(new, Y[:, :1]).posterior(new).mean[:, 0])


def test_fit_gpytorch_mll_is_fit():
    model, twin = BernoulliGP(*results()), BernoulliGP(*results())
    before = model.elbo()
    twin.elbo()  # the same warm start
    fit_gpytorch_mll(VariationalELBO(model.likelihood, model.model, num_data=30))
    assert model.elbo() != before
    assert_close(model.elbo(), twin.fit().elbo())


def test_pairings_that_cannot_be_right_are_refused():
    model = hill_model()
    with pytest.raises(AttributeError, match="not Gaussian"):
        stock.analytic.qAnalyticProbabilityOfImprovement(model, 0.5)(line(2))
    with pytest.raises(UnsupportedError, match="noise follows from its rate"):
        model.posterior(line(2), observation_noise=line(2))
    both = ModelListGP(model, SingleTaskGP(line(7), -line(7)))
    add = stock.objective.ScalarizedPosteriorTransform(double([1, 1]))
    with pytest.raises(NotImplementedError, match="q=1"):
        both.posterior(line(2), posterior_transform=add)

"""How well each estimator recovers a success rate from the same trials.

    python -m benchmarks.statements.estimation [--data DIR]

DIR holds soccer_assists.csv and csf_6d.csv; without it, only the synthetic problems are run.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import GammaPrior

from benchmarks.harness import resumed, table
from benchmarks.search.arena_entrants import rbf
from torchkb import BernoulliGP, bandits

DRAWS = 20


class Task(NamedTuple):
    """Counts at `X`, and the true rates (or held-out outcomes) at `at`."""

    X: torch.Tensor
    successes: torch.Tensor
    trials: torch.Tensor
    at: torch.Tensor
    truth: torch.Tensor


def uniform_designs(problem):
    """Each instance's horizon of trials, spread at random over its arms."""
    random, arms = np.random.default_rng(0), len(problem.arms)
    for f in problem.means:
        trials = random.multinomial(problem.horizon, np.full(arms, 1 / arms))
        counts = torch.tensor(np.stack([random.binomial(trials, f.numpy()), trials])).double()
        yield Task(problem.arms[trials > 0], *counts[:, trials > 0], problem.arms, f)


def held_out(path):
    rows = torch.tensor(np.loadtxt(path, delimiter=",", skiprows=1))
    X, y = rows[:, :-1], rows[:, -1]
    X = (X - X.amin(0)) / (X.amax(0) - X.amin(0))
    test = np.random.default_rng(0).permutation(len(y)) % 4 == 0
    yield Task(X[~test], y[~test], torch.ones_like(y[~test]), X[test], y[test])


def scores(estimate, task):
    """Root mean squared error, log loss, and the share of estimates outside [0, 1]."""
    # The log loss would be infinite outside (0, 1), so those estimates count as half a trial.
    least = 0.5 / task.trials.sum()
    legal = torch.where(estimate <= 0, least, torch.where(estimate >= 1, 1 - least, estimate))
    return [
        (estimate - task.truth).square().mean().sqrt().item(),
        torch.nn.functional.binary_cross_entropy(legal, task.truth).item(),
        ((estimate < 0) | (estimate > 1)).double().mean().item(),
    ]


def classifier(task):
    model = BernoulliGP(*task[:3], point_effect=task.trials.max().item() > 1)
    return model.fit().predict(task.at).mean


def regression(task):
    """BoTorch's GP on the average outcomes, with the pooled rate's variance as the noise."""
    pooled, d = task.successes.sum() / task.trials.sum(), task.X.shape[-1]
    kernel = ScaleKernel(MaternKernel(ard_num_dims=d, lengthscale_prior=GammaPrior(3.0, 6.0)))
    Y, noise = task.successes / task.trials, pooled * (1 - pooled) / task.trials
    model = SingleTaskGP(task.X, Y[:, None], noise[:, None], covar_module=kernel)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model.posterior(task.at).mean.detach()[:, 0]


def beta_process(process):
    return lambda task: process.estimate(*task[:4]).mean


WIDTHS, PRIORS = [0.02 * 2 ** (step / 2) for step in range(15)], (0.01, 0.1, 1.0)
# Where an estimator has several settings, it is given the best in hindsight for each problem.
ESTIMATORS = {
    "torchkb": [classifier],
    "GP regression": [regression],
    "Correlated Beta": [
        beta_process(bandits.CorrelatedBeta(kernel=rbf(0, 1, width), prior=prior))
        for width in WIDTHS
        for prior in PRIORS
    ],
    "Smooth Beta": [
        beta_process(bandits.SmoothBeta(radius=4 * width, prior=prior))
        for width in WIDTHS
        for prior in PRIORS
    ],
}


def best_scores(settings, tasks):
    means = (np.mean([scores(fit(task), task) for task in tasks], 0).tolist() for fit in settings)
    return min(means, key=lambda mean: mean[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    data = parser.parse_args().data
    torch.manual_seed(0)
    problems = {
        name: uniform_designs(bandits.problems.grid(name, DRAWS, seed=1000))
        for name in ("mid", "rare", "high", "needle")
    }
    if data:
        problems["assists"] = uniform_designs(
            bandits.problems.assists(data / "soccer_assists.csv", 5)
        )
        problems["csf_6d"] = held_out(data / "csf_6d.csv")
    rows = []
    for problem, draws in problems.items():
        tasks = list(draws)
        for name, settings in ESTIMATORS.items():
            key = f"estimation/{problem}-{name}"
            error, loss, outside = resumed(key, lambda s=settings, t=tasks: best_scores(s, t))
            rows.append([problem, name, error, f"{loss:.5f}", f"{outside:.1%}"])
    table(["Problem", "Estimator", "Error", "Log loss", "Outside [0, 1]"], rows)


if __name__ == "__main__":
    main()

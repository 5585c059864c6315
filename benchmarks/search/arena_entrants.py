"""The arena's problems and policies, and what each policy is told about a problem."""

from dataclasses import replace

import numpy as np
import torch

from torchkb import bandits
from torchkb.bandits import problems

OURS = "torchkb"


def long_tailed(runs, seed):
    """25 click rates whose log odds have a long upper tail, with two columns that mean nothing."""
    random = np.random.default_rng([seed, 25])
    logits = (
        -4.6 + 0.35 * random.normal(size=(runs, 25)) + 0.45 * random.exponential(size=(runs, 25))
    )
    arms, means = torch.tensor(random.random((runs, 25, 2))), torch.tensor(logits).sigmoid()
    return bandits.Problem(arms, means, 200 * 500, 500)


def one_exception(runs, seed):
    """24 click rates near 1% and one of 7.7%, with two columns that mean nothing."""
    random = np.random.default_rng([seed, 26])
    means = torch.tensor(-4.6 + 0.35 * random.normal(size=(runs, 25))).sigmoid()
    means[range(runs), random.integers(25, size=runs)] = 0.077
    return bandits.Problem(torch.tensor(random.random((runs, 25, 2))), means, 100 * 500, 500)


def make_problem(name, runs, seed, data):
    if name == "exception":
        return one_exception(runs, seed)
    if name == "long-tailed":
        return long_tailed(runs, seed)
    if name == "assists":
        return problems.assists(data / "soccer_assists.csv", runs)
    if name == "rough":
        return problems.rough(runs, seed=seed)
    return problems.grid(name, runs, seed=seed)


def rbf(constant, amplitude, lengthscale=0.22):
    """By default, with the lengthscale that the grid problems were drawn with."""
    return lambda X, Z: (
        constant + amplitude * torch.exp(-((torch.cdist(X, Z) / lengthscale) ** 2) / 2)
    )


def true_slope(problem):
    """Each instance's exact Lipschitz constant, a gift to the policies that need one."""
    rise = (problem.means[:, :, None] - problem.means[:, None]).abs()
    run = torch.cdist(problem.arms, problem.arms)
    return torch.where(rise > 0, rise / run, 0).amax((-2, -1))


def quadratic(problem):
    """The same problem with features in the unit ball in which a linear model can have a peak."""
    x, y = (2 * problem.arms - 1).unbind(-1)
    return replace(problem, arms=torch.stack([x**0, x, y, x * x, x * y, y * y], -1) / 6**0.5)


def entrant(policy, start=1.0, **settings):
    """A map from (problem, scale) to (policy, problem), and the scale that tuning starts at."""

    def enter(problem, scale):
        given = dict(settings) if scale is None else dict(settings, scale=scale)
        if policy in (bandits.Zooming, bandits.CKLUCB):
            given["lipschitz"] = true_slope(problem)
        if policy in (bandits.OFUL, bandits.GLMUCB, bandits.ECOLog):
            problem = quadratic(problem)
        return policy(**given), problem

    return enter, start


ENTRANTS = {
    "UCB": entrant(bandits.UCB),
    "KL-UCB": entrant(bandits.KLUCB),
    "Beta Thompson": entrant(bandits.BetaThompson),
    "OFUL": entrant(bandits.OFUL, 2**-4, norm_bound=2.0),
    "GLM-UCB": entrant(bandits.GLMUCB, 2**-34, bound=6.0),
    "ECOLog": entrant(bandits.ECOLog, 2**-10, norm_bound=12.0, ridge=0.1),
    "Zooming": entrant(bandits.Zooming, 2**-10),
    "CKL-UCB": entrant(bandits.CKLUCB, 2**-10),
    "Correlated Beta": entrant(bandits.CorrelatedBeta, kernel=rbf(0, 1, 0.1)),
    "Smooth Beta": entrant(bandits.SmoothBeta),
    "GP-UCB": entrant(bandits.GPUCB, 2**-6, kernel=rbf(0.1, 0.05)),
    "IGP-UCB": entrant(bandits.IGPUCB, 2**-8, kernel=rbf(0.5, 0.5)),
    "Regression UCB, fixed kernel": entrant(bandits.RegressionUCB, 2**-2, kernel=rbf(0.1, 0.05)),
    "Regression UCB, learned": entrant(bandits.RegressionUCB, 2**-2),
    "Latent UCB": entrant(bandits.LatentUCB, 2**-2),
    "Probability UCB": entrant(bandits.ProbabilityUCB, 2**-1),
    "GP Thompson": entrant(bandits.ClassifierThompson, 2**-2),
    OURS: entrant(bandits.ClassifierKLUCB),
}

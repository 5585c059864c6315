"""The policy that tracks the Graves–Lai allocation."""

import math

import torch

from benchmarks.certified.tracking import plane
from torchkb import bandits
from torchkb.bandits import lower_bounds


def test_regret_is_near_the_graves_lai_constant_and_far_below_independent_arms():
    arms, rates, kernel, norm = plane(7)
    arms, rates, horizon = arms[:30], rates[:30], 20_000
    policy = bandits.GravesLaiTracking(kernel=kernel, norm_bound=1.5 * norm, refresh=0.2)
    problem = bandits.Problem(arms, rates.expand(6, -1), horizon, 20)
    per_log = bandits.simulate(policy, problem, progress=False).mean[-1] / math.log(horizon)
    constant = lower_bounds.graves_lai(rates, arms, kernel, 1.5 * norm, tolerance=0.02).constant
    assert per_log < 2 * constant < lower_bounds.lai_robbins(rates)


def test_it_plays_a_poor_arm_that_tells_much():
    """The last arm is close to the first, and differs from it along the second, which is poor."""
    arms = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.97, 0.1]], dtype=torch.float64)
    rates = arms @ arms.new_tensor([0.7, 0.1])

    def linear(X, Z):
        return X @ Z.T

    _, allocation = lower_bounds.graves_lai(rates, arms, linear, 1.5)
    assert allocation[1] > 10 * allocation[2]
    policy = bandits.GravesLaiTracking(kernel=linear, norm_bound=1.5, refresh=0.2)
    problem = bandits.Problem(arms, rates.expand(8, -1), 20_000, 20)
    pulls = bandits.simulate(policy, problem, progress=False).pulls.median(0).values
    assert 0.5 < pulls[1] / (allocation[1] * math.log(20_000)) < 2
    assert pulls[2] < 2000  # telling it from the best by its own trials would take 30,000

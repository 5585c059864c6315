"""What a guard costs, and what it certifies: python -m benchmarks.certified.guarded

The default budget was chosen on `smooth` functions of 30 and of 8 x 8 arms, with the seeds 100 and
101, under the identity link. None of those problems is here.
"""

import math

import torch

from benchmarks.harness import resumed, table
from benchmarks.problems.smooth import kernel, line, smooth
from torchkb import bandits
from torchkb.confidence.regret import Counts, certify, kernel_bounds, least_expected

RUNS = 8
RATES = ("middling", "rare", "high")
HORIZONS = {10: 10_000, 500: 100_000}  # by the trials of a decision


class Worst:
    """Proposes the arm with the lowest rate."""

    def __init__(self, rates):
        self.rates = rates

    def indices(self, history):
        while True:
            yield -self.rates


def rough_kernel(X, Z):
    """½ + ½ Matérn-3/2, of lengthscale 0.4."""
    distance = math.sqrt(3) * torch.cdist(X, Z, compute_mode="donot_use_mm_for_euclid_dist") / 0.4
    return 0.5 + 0.5 * (1 + distance) * (-distance).exp()


def curves():
    """Arms, rates and assumptions: smooth curves on 60 arms, at each of `RATES`."""
    arms = line(60)
    drawn = [smooth(name, arms, RUNS, seed=seed) for seed, name in enumerate(RATES)]
    rates, norms = map(torch.cat, zip(*drawn, strict=True))
    return arms, rates, {"kernel": kernel, "norm_bound": 1.5 * norms}


def surfaces():
    """The same for rough log odds on 7 x 7 arms, about a center of −1."""
    arms = torch.cartesian_prod(line(7)[:, 0], line(7)[:, 0])
    generator, gram = torch.Generator().manual_seed(0), rough_kernel(arms, arms)
    weights = torch.randn(RUNS, len(arms), dtype=torch.float64, generator=generator)
    weights = weights * (torch.rand(weights.shape, generator=generator) < 0.15)
    weights = weights - weights.mean(-1, keepdim=True)
    weights = 3 * weights / (weights @ gram * weights).sum(-1, keepdim=True).sqrt()
    assumed = {"kernel": rough_kernel, "norm_bound": 4.5, "link": "logit", "center": -1}
    return arms, (weights @ gram - 1).sigmoid(), assumed


FAMILIES = {"Curve": (curves, RATES), "Surface": (surfaces, ("logit",))}


def certificates_of(result, guard, problem):
    """Each run's certificate and allowance at the end."""
    successes, trials = result.rewards, result.pulls
    counts = Counts(successes, trials - successes, trials)
    bounds = kernel_bounds(problem.arms, successes, trials, **guard.assumptions)
    earned = least_expected(successes.sum(-1), trials.sum(-1), guard.delta / 2)
    return {
        "Certificate": certify(counts, bounds, guard.delta).regret.amax(-1),
        "Allowance": guard.allowance(counts, guard.spectrum(problem.arms)).squeeze(-1),
        # The same set and the same delta, with neither the per-arm bounds nor the differences.
        "Plain": problem.horizon * bounds.upper.amax(-1) - earned,
    }


def smaller_budget():
    """Rows of the guarded default's regret and certificate on the curves, at a budget of 4."""
    arms, rates, assumed = curves()
    problem = bandits.Problem(arms, rates, HORIZONS[10], 10)
    result = bandits.simulate(guard := bandits.Guarded(budget=4, **assumed), problem)
    columns = result.regret[:, -1], certificates_of(result, guard, problem)["Certificate"]
    return list(zip(RATES, *(x.view(-1, RUNS).mean(-1).tolist() for x in columns), strict=True))


def measure(family, batch):
    """Each column's value in each run."""
    arms, rates, assumed = family()
    problem = bandits.Problem(arms, rates, HORIZONS[batch], batch)
    guard = bandits.Guarded(**assumed)
    policies = {
        "KL-UCB": bandits.KLUCB(),
        "Default": bandits.ClassifierKLUCB(),
        "Guarded": guard,
        "Worst, guarded": bandits.Guarded(policy=Worst(rates), **assumed),
    }
    results = {name: bandits.simulate(policy, problem) for name, policy in policies.items()}
    found = {name: result.regret[:, -1] for name, result in results.items()}
    found |= certificates_of(results["Guarded"], guard, problem)
    found["Uniform"] = problem.horizon * problem.gaps.mean(-1)
    found["Worst"] = problem.horizon * problem.gaps.amax(-1)
    return {name: values.tolist() for name, values in found.items()}


def theorem_over_worst(name, horizon, delta=0.05):
    """Theorem 6 at its best ε and λ over the worst arm's regret, for the least of 8 curves.

    Both are for an even design, and β is Theorem 4's bound with all the prior on the reference GP.
    """
    arms = line(60)
    rates, norms = smooth(name, arms, RUNS, seed=RATES.index(name))
    values = torch.linalg.eigvalsh(kernel(arms, arms)).clamp(min=0) * horizon / len(arms)
    spectrum = (1.5 * norms[:, None]) ** 2 * values

    def gain(scale):
        return (scale[..., None, None] * spectrum).log1p().sum(-1) / 2

    j = torch.arange(1, 25, dtype=torch.float64)
    ridge = math.e * 0.25**j
    rest = 2 * 0.5**j * horizon + 0.5 + (j * (j + 1)).log()
    beta = 6 * (gain(1 / ridge) + rest[:, None]).amin(0) - 6 * math.log(delta)
    weight, best = 2 ** (j - 1), rates.amax(-1)
    G = (beta + weight[:, None, None]) * gain(1 / (weight[:, None] * ridge))
    V = best * (1 - best) + ridge[:, None]
    bound = (18 * G + 2 * (12 * V * G * horizon).sqrt()).amin((0, 1))
    return (bound / (horizon * (best - rates.amin(-1)))).min().item()


def main():
    costs, certificates = [], []
    for label, (family, groups) in FAMILIES.items():
        for batch in HORIZONS:
            found = resumed(f"guarded/{label}-{batch}", lambda: measure(family, batch))  # noqa: B023
            for place, group in enumerate(groups):
                runs = {key: torch.tensor(x).view(-1, RUNS)[place] for key, x in found.items()}
                mean = {key: x.mean().item() for key, x in runs.items()}
                cells = {
                    key: f"{mean[key]:,.0f} ± {x.std() / RUNS**0.5:,.0f}" for key, x in runs.items()
                }
                row = [f"{label}, {group}", batch]
                ratios = [mean["Guarded"] / mean[peer] for peer in ("Default", "KL-UCB")]
                regrets = [cells[key] for key in ("KL-UCB", "Default", "Guarded")]
                costs.append([*row, *regrets, *ratios])
                bounds = ("Certificate", "Plain", "Allowance", "Worst, guarded", "Uniform", "Worst")
                certificates.append([*row, *(mean[key] for key in bounds)])
    start = ["Problem", "Trials a decision"]
    ratios = ["Over the default", "Over KL-UCB"]
    table([*start, "KL-UCB", "Default", "Guarded", *ratios], costs)
    table([*start, *bounds], certificates)
    table(["At a budget of 4", "Regret", "Certificate"], resumed("guarded/4", smaller_budget))
    horizons = [10**power for power in range(4, 10)]
    rows = [[name, *(theorem_over_worst(name, T) for T in horizons)] for name in RATES]
    table(["Theorem 6 over the worst regret, at T =", *(f"{T:.0e}" for T in horizons)], rows)


if __name__ == "__main__":
    main()

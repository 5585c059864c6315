"""Smooth success rates of known RKHS norm, for the certified bounds' benchmarks and tests."""

import torch

RANGES = {
    "middling": (0.3, 0.7),
    "rare": (0.004, 0.04),
    "very rare": (0.0005, 0.005),
    "high": (0.96, 0.996),
}


def bump(X, Z):
    return (-(X.unsqueeze(-2) - Z.unsqueeze(-3)).square().sum(-1) / (2 * 0.15**2)).exp()


def kernel(X, Z):
    """½ + ½ RBF(0.15)."""
    return 0.5 + 0.5 * bump(X, Z)


def line(count):
    return torch.linspace(0, 1, count, dtype=torch.float64).unsqueeze(-1)


def smooth(name, arms, runs, seed=0, link="identity"):
    """`runs x K` rates that span a range, and the least norm of a function with those values.

    Each is a sum of eight random bumps. Under the logit link that sum is the log odds.
    """
    generator = torch.Generator().manual_seed(seed)
    places = torch.rand(runs, 8, arms.shape[-1], dtype=torch.float64, generator=generator)
    heights = torch.randn(runs, 8, 1, dtype=torch.float64, generator=generator)
    h = (bump(arms, places) @ heights).squeeze(-1)
    h = h - h.amin(-1, keepdim=True)
    ends = torch.tensor(RANGES[name], dtype=torch.float64)
    low, high = ends if link == "identity" else ends.logit()
    z = low + (high - low) * h / h.amax(-1, keepdim=True)
    # Dropping the directions lost to rounding makes the norm exact, and moves z by about 1e-6.
    vectors = _spectrum(arms)[1]
    z = z @ vectors @ vectors.T
    return z if link == "identity" else z.sigmoid(), least_norm(arms, z)


def least_norm(arms, z):
    values, vectors = _spectrum(arms)
    return ((z @ vectors).square() / values).sum(-1).sqrt()


def _spectrum(arms):
    values, vectors = torch.linalg.eigh(kernel(arms, arms))
    return values[values > 1e-10], vectors[:, values > 1e-10]


def draw(rates, trials, generator=None):
    """Successes and trials as `... x n x 1`."""
    trials = torch.as_tensor(trials, dtype=rates.dtype).expand_as(rates)
    return torch.binomial(trials, rates, generator).unsqueeze(-1), trials.unsqueeze(-1)


def loss(rates, successes, trials):
    """The negative log likelihood of `draw`'s counts."""
    successes, failures = successes.squeeze(-1), (trials - successes).squeeze(-1)
    return -(torch.xlogy(successes, rates) + torch.xlogy(failures, 1 - rates)).sum(-1)

"""How often 90% intervals cover the rate, with learned hyperparameters.

    python -m benchmarks.statements.intervals

Functions are drawn from the default prior, with and without its floor and ceiling, or from a
Matérn-5/2 GP that has no dome and no additive part. Designs are uniform.
"""

import torch
from gpytorch.kernels import MaternKernel

from benchmarks.harness import table
from benchmarks.problems.surfaces import uniform
from torchkb import BernoulliGP

DRAWS, TESTS = 100, 50


def default_prior(X, generator):
    model = BernoulliGP(X[:, :0], X[:, :0, :1])
    model.covar_module.raw.normal_(generator=generator)
    return model.mean_module(X), model.covar_module(X).to_dense()


def matern(X, generator):
    kernel = MaternKernel(2.5).double().initialize(lengthscale=0.2 * X.shape[-1] ** 0.5)
    return 0 * X[..., 0], 9 + 4 * kernel(X).to_dense()


def coverage(prior, saturates, d, n, trials):
    """The share covered, and the mean width."""
    X, generator = uniform(DRAWS * (n + TESTS), d).view(DRAWS, -1, d), torch.Generator()
    with torch.no_grad():
        mean, covariance = prior(X, generator.manual_seed(1))
    root = torch.linalg.cholesky(covariance + 1e-8 * torch.eye(n + TESTS))
    noise = torch.randn(DRAWS, n + TESTS, 1, dtype=X.dtype, generator=generator)
    rates = (mean.unsqueeze(-1) + root @ noise).sigmoid()
    if saturates:  # z² / 20 is Gamma(shape ½, rate 10).
        z = torch.randn(2, DRAWS, 1, 1, dtype=X.dtype, generator=generator)
        rest, ceiling = (-z.square() / 20).exp()
        rates = torch.lerp(1 - rest, ceiling, rates)
    seen, unseen = rates.split([n, TESTS], 1)
    model = BernoulliGP(X[:, :n], torch.binomial(trials + 0 * seen, seen, generator), trials).fit()
    _, lower, upper, _ = model.predict(X[:, n:], coverage=0.9)
    covered = (lower <= unseen[..., 0]) & (unseen[..., 0] <= upper)
    return f"{covered.double().mean():.1%} ({(upper - lower).mean():.2f})"


if __name__ == "__main__":
    cases = [(1, 20, 1), (2, 100, 1), (2, 40, 50), (6, 200, 1), (6, 100, 10)]
    priors = {
        "The default prior": (default_prior, True),
        "Without its floor and ceiling": (default_prior, False),
        "Matérn alone": (matern, False),
    }
    rows = [[*case, *(coverage(*prior, *case) for prior in priors.values())] for case in cases]
    table(["Inputs", "Points", "Trials each", *priors], rows)

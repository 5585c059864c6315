"""Small data sets and kernels that many tests share."""

import importlib
import inspect
import math
import pkgutil

import torch
from gpytorch.kernels import ConstantKernel, RBFKernel, ScaleKernel

from torchkb import BernoulliGP


def double(values):
    return torch.tensor(values, dtype=torch.float64, device="cpu")


def points(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(*shape, generator=generator, dtype=torch.float64, device="cpu")


def line(count):
    return torch.linspace(0, 1, count, dtype=torch.float64, device="cpu").unsqueeze(-1)


def hill(X):
    """Rates with one peak of 0.85, at 0.7 in every input."""
    return 0.1 + 0.75 * (-8 * (X - 0.7).square().sum(-1)).exp()


def results(n=30, d=2, trials=10, seed=0):
    """`n x d` points, and `n x 1` successes and trials, from `hill`."""
    X = points(n, d, seed=seed)
    successes = (points(n, trials, seed=seed + 1) < hill(X).unsqueeze(-1)).sum(-1, keepdim=True)
    return X, successes.double(), torch.full_like(successes, trials).double()


def hill_model(d=1, trials=200, **options):
    """A model that knows `hill` well, from its expected counts on a grid."""
    X = torch.cartesian_prod(*[line(7)[:, 0]] * d).reshape(-1, d)
    return BernoulliGP(X, (trials * hill(X)).round(), trials, **options)


def rbf(variance=2.0, lengthscale=0.3, constant=None):
    kernel = ScaleKernel(RBFKernel()).double()
    kernel.outputscale, kernel.base_kernel.lengthscale = double(variance), double(lengthscale)
    if constant is None:
        return kernel
    level = ConstantKernel().double()
    level.constant = double([constant])
    return level + kernel


def arms(successes, trials, variance=100.0, **options):
    """Independent arms at 0, 1, 2, ..."""
    X = torch.arange(len(successes), dtype=torch.float64).unsqueeze(-1)
    return BernoulliGP(X, successes, trials, covar_module=rbf(variance, 0.01), **options), X


def elliptical_slice(K, likelihood, chains=4000, steps=150):
    """The last states of independent chains (Murray, Adams and MacKay 2010)."""
    root = torch.linalg.cholesky(K + 1e-9 * torch.eye(len(K)))
    g = torch.zeros(chains, len(K)).double()
    for _ in range(steps):
        other, bar = torch.randn_like(g) @ root.T, likelihood(g) + torch.rand(chains).log()
        high = 2 * math.pi * torch.rand(chains).double()
        todo, low, angle = torch.arange(chains), high - 2 * math.pi, high
        while len(todo):
            proposal = g[todo] * angle.cos()[:, None] + other[todo] * angle.sin()[:, None]
            accept = likelihood(proposal) > bar[todo]
            g[todo[accept]] = proposal[accept]
            low, high = torch.where(angle < 0, angle, low), torch.where(angle < 0, high, angle)
            todo, low, high = todo[~accept], low[~accept], high[~accept]
            angle = low + (high - low) * torch.rand(len(todo))
    return g


def from_posterior(model, X, coverage=0.95):
    """`predict`'s mean and ends, but of the fitted prior alone, which the search reads."""
    posterior, chances = model.posterior(X), X.new_tensor([1 - coverage, 1 + coverage]) / 2
    return posterior.mean[..., 0], *posterior.quantile(chances)[..., 0]


def assert_same_predictions(model, other, X, tolerance=1e-4):
    for ours, theirs in zip(model.predict(X)[:3], other.predict(X)[:3], strict=True):
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


def implementations(package, base):
    """The subclasses of `base` that the modules of `package` define."""
    found = []
    for info in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        classes = inspect.getmembers(importlib.import_module(info.name), inspect.isclass)
        own = (kind for _, kind in classes if kind.__module__ == info.name)
        found += [kind for kind in own if issubclass(kind, base) and kind is not base]
    assert found
    return found

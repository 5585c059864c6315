"""Reading a stock BoTorch or GPyTorch classifier as we read our own."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from botorch.exceptions import UnsupportedError
from gpytorch.distributions import MultivariateNormal
from gpytorch.likelihoods import BernoulliLikelihood
from gpytorch.models import ApproximateGP
from gpytorch.utils.memoize import clear_cache_hook
from torch import Tensor

from torchkb.models.bernoulli_gp import BernoulliGP
from torchkb.models.likelihoods.rate import Rate
from torchkb.models.posterior.process import PosteriorProcess, Reader, check_joint, fold_batches
from torchkb.numerics.links import LINKS

_CHUNK = 512


def process_source(model: Any) -> Callable[[], PosteriorProcess]:
    """A function that gives the classifier's posterior. Any other model is refused."""
    if isinstance(model, BernoulliGP):
        if model.is_one_to_many:
            raise UnsupportedError(
                "With a one-to-many input_transform, a point has several rates. Use a Monte Carlo "
                "acquisition function of BoTorch's, with a risk measure as its objective."
            )
        return model.process
    latent = model if isinstance(model, ApproximateGP) else getattr(model, "model", None)
    likelihood = getattr(model, "likelihood", None)
    if isinstance(latent, ApproximateGP) and isinstance(likelihood, BernoulliLikelihood):
        return StockProcess(model).itself
    if isinstance(latent, ApproximateGP) and likelihood is None:
        raise UnsupportedError(
            "A GPyTorch classifier must carry its likelihood: model.likelihood = "
            "BernoulliLikelihood()."
        )
    raise UnsupportedError(
        f"A {type(model).__name__} with a {type(likelihood).__name__} is not a classifier. For "
        "yes/no outcomes use torchkb.BernoulliGP; for measurements, use an acquisition function "
        "of BoTorch's, such as qLogNoisyExpectedImprovement."
    )


class StockProcess:
    """A snapshot of a variational GP with GPyTorch's (probit) Bernoulli likelihood."""

    def __init__(self, model: Any) -> None:
        for module in model.modules():
            clear_cache_hook(module)  # a cache holds a graph, which cannot be copied
        self.model = deepcopy(model).requires_grad_(False).eval()
        self.latent = self.model if isinstance(model, ApproximateGP) else self.model.model
        self.link = LINKS["probit"]
        self.rate = Rate(self.link)
        strategy = self.latent.variational_strategy
        self.train_X = getattr(strategy, "base_variational_strategy", strategy).inducing_points
        self.trials = None
        if inputs := getattr(self.latent, "train_inputs", None):
            self.train_X = inputs[0]
            self.trials = self.train_X.new_full((1,), self.train_X.shape[-2], dtype=torch.float64)

    def itself(self) -> "StockProcess":
        return self

    def marginals(self, X: Tensor) -> tuple[Tensor, Tensor]:
        rows, unfold = fold_batches(
            X, self.train_X.shape[:-2]
        )  # GPyTorch factorises once per t-batch
        parts = [self._read(chunk) for chunk in rows.split(_CHUNK, -2)]
        both = torch.cat([torch.stack([part.mean, part.variance], -1) for part in parts], -2)
        m, v = unfold(both.double()).unbind(-1)
        return m, v

    def joint(self, X: Tensor) -> tuple[Tensor, Tensor]:
        check_joint(X, self.train_X.shape[:-2])
        latent = self._read(X)
        return latent.mean.double(), latent.covariance_matrix.double()

    def beside(self, points: Tensor) -> Reader:
        count = points.shape[-2]

        def block(rows: Tensor) -> Tensor:
            both = torch.cat([points.expand(*rows.shape[:-2], -1, -1), rows], -2)
            return self.joint(both)[1][..., count:, :count]

        def covariance(X: Tensor) -> Tensor:
            rows, unfold = fold_batches(X, self.train_X.shape[:-2])
            return unfold(torch.cat([block(chunk) for chunk in rows.split(_CHUNK, -2)], -2))

        return lambda X: (*self.marginals(X), covariance(X))

    def _read(self, X: Tensor) -> MultivariateNormal:
        X = X.to(self.train_X.dtype)
        return self.latent(X if self.latent is self.model else self.model.transform_inputs(X))

"""The peer: BoTorch's own variational GP with a Bernoulli likelihood, fitted as BoTorch fits it."""

import torch
from botorch import fit_gpytorch_mll
from botorch.models import SingleTaskVariationalGP
from gpytorch.likelihoods import BernoulliLikelihood
from gpytorch.mlls import VariationalELBO


def fit_stock(X, y, inducing_points=None):
    model = SingleTaskVariationalGP(
        X, y.unsqueeze(-1), likelihood=BernoulliLikelihood(), inducing_points=inducing_points
    )
    fit_gpytorch_mll(VariationalELBO(model.likelihood, model.model, num_data=len(X)))
    return model


@torch.no_grad()
def stock_rate(model, X):
    return model.likelihood(model.eval().model(X)).probs

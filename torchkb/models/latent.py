"""The GPyTorch model: it holds the data and the prior, and keeps q at its optimum for them."""

from collections.abc import Callable
from copy import copy
from typing import Any

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from gpytorch.means import Mean, ZeroMean
from gpytorch.models import GP, ApproximateGP
from gpytorch.variational import CholeskyVariationalDistribution, VariationalStrategy
from torch import Tensor

from torchkb.models import inducing, state
from torchkb.models.belief import SparseBelief
from torchkb.models.covariance import JITTER
from torchkb.models.features import Features
from torchkb.models.fitting import learn
from torchkb.models.hyperparameters import Hyperparameters
from torchkb.models.rows import Rows
from torchkb.models.sites import ROUGH_TOLERANCE, TOLERANCE, Counts, differentiable, solve
from torchkb.models.sketch import sketch
from torchkb.models.surface_kernel import DomeMean
from torchkb.numerics.links import Link

_SLACK = 1.25  # new points join the inducing points until the budget is exceeded by this factor
_MANY_ROWS = 8192  # beyond, the inducing points cost far more ELBO than a rough solve does


class LatentGP(ApproximateGP):
    """A whitened variational GP whose q is solved for, not trained.

    q is a function of the data and the hyperparameters. It is found on first use, and again
    whenever a hyperparameter has changed, so no result is stale or depends on train or eval mode.
    Reading only remembers it: no later result depends on whether the model was read.
    """

    def __init__(
        self, rows: Rows, prior: Hyperparameters, link: Link, num_inducing: int | None
    ) -> None:
        GP.__init__(self)  # ApproximateGP would store a strategy, which here is derived
        self.rows, self.prior, self.link, self.num_inducing = rows, prior, link, num_inducing
        self.tolerance = TOLERANCE
        self.table_rows: int | None = None
        self.solved_at: Tensor | None = None  # the prior's signature, if the rows come solved
        self._remembered: tuple[Tensor, SparseBelief] | None = None

    @property
    def covar_module(self) -> Kernel:
        return self.prior.covar_module

    @property
    def mean_module(self) -> Mean:
        if self.prior.mean_module is not None:
            return self.prior.mean_module
        return DomeMean(self.covar_module) if self.prior.is_default else ZeroMean()

    @property
    def train_inputs(self) -> tuple[Tensor]:
        """The distinct points, after any input transform."""
        return (self.prior.transforms()[0](self.rows.X).to(self.rows.X.dtype),)

    @property
    def train_targets(self) -> Tensor:
        return self.rows.successes.to(self.rows.X.dtype)

    @property
    def variational_strategy(self) -> VariationalStrategy:
        """q in GPyTorch's form, built anew so that none of its caches outlives a call."""
        belief, dtype = self.belief(), self.rows.X.dtype
        with torch.device(belief.Z.device):
            q = CholeskyVariationalDistribution(belief.Z.shape[-2], belief.batch).to(dtype)
            Z, jitter = belief.Z.to(dtype), JITTER if dtype == torch.float64 else None
            strategy = VariationalStrategy(self, Z, q, False, jitter_val=jitter)
        root = torch.linalg.qr(belief.q.root.detach().mT, mode="r").R.mT
        q.requires_grad_(False).variational_mean.copy_(belief.q.mean.detach())
        q.chol_variational_covar.copy_(root * root.diagonal(0, -2, -1).sign().unsqueeze(-2))
        strategy.variational_params_initialized.fill_(1)
        return strategy.eval()

    def forward(self, x: Tensor) -> MultivariateNormal:
        """The prior's smooth part, at transformed inputs."""
        return MultivariateNormal(self.mean_module(x), self.covar_module(x))

    def belief(self) -> SparseBelief:
        """The posterior, ready to be read."""
        signature = self.prior.signature()
        tracked = self.rows.X.requires_grad and torch.is_grad_enabled()
        if (known := self._remembered) and not tracked and torch.equal(known[0], signature):
            return known[1]

        solved = self.solved_at is not None and torch.equal(self.solved_at, signature)
        # A belief outlives the caller's inference mode, so it must hold ordinary tensors.
        with torch.inference_mode(False), torch.set_grad_enabled(tracked):
            prior, (for_data, for_reading) = self.prior.prior(), self.prior.transforms()
            rows, inputs = self.rows, for_data(self.rows.X)
            count = self.num_inducing or inducing.budget(rows.trials)
            most = self.num_inducing or _SLACK * count
            if not solved and rows.is_inducing.sum(-1).max() > most:
                rows = rows.choose_inducing(prior.covariance, inputs, count)
            features = Features(prior, inputs, rows.inducing_points(inputs))
            counts = Counts(self.link, rows.successes, rows.trials)
            tolerance = self.tolerance if inputs.shape[-2] <= _MANY_ROWS else ROUGH_TOLERANCE
            q = solve(features, counts, rows.sites, torch.inf if solved else tolerance)
            rows = rows.with_sites(q.sites)
            if tracked:
                q = differentiable(features, counts, q.sites)
            belief = SparseBelief.of(features, q, rows, self.link, for_reading, self.table_rows)
        if not tracked:  # a graph is good for one backward pass only
            self._remembered = signature, belief
        return belief

    def fit(self) -> None:
        count = self.num_inducing or inducing.budget(self.rows.trials)
        with torch.inference_mode(False):
            self.rows = learn(self.prior, self.rows, self.link, count)
        # Marking every row makes the next solve choose inducing points for the new kernel.
        self.rows, self.solved_at = self.rows._replace(is_inducing=self.rows.trials > 0), None
        self._remembered = None

    def custom_fit(self, mll: Any, **kwargs: Any) -> Any:
        """The hook through which `fit_gpytorch_mll` calls `fit`."""
        self.fit()
        return mll.eval()

    def plus(self, rows: Rows) -> "LatentGP":
        """An independent model that also has `rows`."""
        with torch.no_grad():
            solved = self.belief().rows._replace(X=self.rows.X)
        model = LatentGP(solved.plus(rows), self.prior.copy(), self.link, self.num_inducing)
        model.tolerance, model.table_rows = self.tolerance, self.table_rows
        return model

    def sketched(self, X: Tensor, successes: Tensor, trials: Tensor) -> "LatentGP | None":
        """A model to be read at once, whose belief is a `sketch` with these results."""
        if (belief := sketch(self.belief(), X, successes, trials)) is None:
            return None
        model = copy(self)
        model._remembered, model.rows = (self.prior.signature(), belief), belief.rows  # noqa: SLF001
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_remembered": None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "LatentGP":
        X = fn(self.rows.X)
        if X is not self.rows.X:  # counts and sites follow the device, but keep their precision
            self.rows = Rows(X, *(column.to(X.device) for column in self.rows[1:]))
            self.solved_at = self._remembered = None
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        with torch.no_grad():
            solved = self.belief().rows
        destination.update(state.save(solved, self.link, self.prior.signature(), prefix))

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        state.migrate(state_dict, f"{prefix}prior.", self.prior)
        if state.holds(state_dict, prefix):
            self.rows, self.solved_at = state.load(self.rows, self.link, state_dict, prefix)
            self._remembered = None
        super()._load_from_state_dict(state_dict, prefix, *args)

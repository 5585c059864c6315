"""Learning the hyperparameters: maximise the ELBO plus the log hyperprior, with q at its best.

For the default prior it is their variational posterior that is learned: see `doubt.py`.
"""

import warnings
from functools import partial

import torch
from botorch.exceptions.warnings import OptimizationWarning
from linear_operator.utils.errors import NanError, NotPSDError
from torch import Tensor

from torchkb.models import inducing
from torchkb.models.copies import clone
from torchkb.models.doubt import FARTHEST, LIMITS, MEMBERS, Uncertain
from torchkb.models.evidence import site_evidence
from torchkb.models.features import Features
from torchkb.models.hyperparameters import Hyperparameters
from torchkb.models.rows import Rows
from torchkb.models.sites import ROUGH_TOLERANCE, Counts, Solution, shrinkage, solve
from torchkb.models.surface_kernel import ROUGHNESS
from torchkb.numerics.lbfgs import minimize
from torchkb.numerics.linalg import identity_like
from torchkb.numerics.links import Link

# A coarse search on few rows and inducing points, then a short one on more of both.
_COARSE_ROWS, _COARSE_EVALUATIONS = 2048, 60
_FINE_ROWS, _FINE_EVALUATIONS = 8192, 12
# Nats. A smaller gain in evidence changes no decision, nor does one that is spread over many rows.
_GAIN, _GAIN_PER_ROW = 0.02, 2e-4
# Doubt is learned in rounds, each at fixed sites, until one gains little.
_ROUNDS, _ROUND_EVALUATIONS, _ROUND_GAIN, _STEP_GAIN = 5, 12, 3.0, 0.04
_DOUBT_ROWS, _DOUBT_INDUCING = 512, 256  # with more rows, the short search follows


def learn(model: Hyperparameters, rows: Rows, link: Link, num_inducing: int) -> Rows:
    """Move `model` to its optimum, and return `rows` with a warm start for it.

    The search works on a copy, so a failure or an interrupt leaves `model` as it was.
    """
    search = _Search(clone(model).double(), rows.X.shape[:-2], link)
    if not search.parameters or not rows.trials.any():
        return rows
    rows = rows._replace(X=rows.X.detach())
    x, coarse = search.pack(dict(model.named_parameters())), min(num_inducing, inducing.FEW)
    if model.is_default:
        enough = rows.X.shape[-2] <= _DOUBT_ROWS
        count = min(num_inducing, _DOUBT_INDUCING) if enough else coarse
        x, loss = search.weigh(rows.sample(_COARSE_ROWS), count, x)
    else:
        enough = min(num_inducing, rows.X.shape[-2]) <= coarse and rows.X.shape[-2] <= _COARSE_ROWS
        search.use(rows.sample(_COARSE_ROWS), coarse, x)
        x, loss = search.run_twice(x, search.pack(model.initial))
    if not loss.isfinite().all():
        message = "The hyperparameter fit found no finite ELBO; the last good values are kept."
        warnings.warn(message, OptimizationWarning, stacklevel=4)
    elif not enough:
        search.use(rows.sample(_FINE_ROWS), num_inducing, x)
        x, _ = search.run(x, _FINE_EVALUATIONS)

    search.unpack(x)
    for name, fitted in search.parameters.items():
        parameter = model.get_parameter(name)
        with torch.inference_mode(parameter.is_inference()), torch.no_grad():
            parameter.copy_(fitted)
    return search.rows if search.rows.X is rows.X else rows


class _Search:
    """The objective as a function of one `batch x p` tensor of raw parameters."""

    def __init__(self, model: Hyperparameters, batch: torch.Size, link: Link) -> None:
        self.model, self.link = model, link
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.doubts = [
            (n, part) for n, part in model.named_modules() if isinstance(part, Uncertain)
        ]
        # Members are separate problems only if none shares a parameter with another.
        parts = (model.covar_module, model.mean_module, model.input_transform)
        separate = all(p.shape[: len(batch)] == batch for p in self.parameters.values()) and all(
            getattr(part, "batch_shape", None) == batch
            for part in parts
            if part is not None and any(p.requires_grad for p in part.parameters())
        )
        self.batch = batch if separate else torch.Size()

    def use(self, rows: Rows, count: int, x: Tensor) -> None:
        """Work on `rows`, with inducing points that suit the hyperparameters `x`."""
        self.unpack(x)
        self.rows = rows._replace(is_inducing=rows.trials > 0)
        if rows.X.shape[-2] > count:
            inputs = self.model.transforms()[0](rows.X)
            self.rows = rows.choose_inducing(self.model.prior().covariance, inputs, count)

    def run_twice(self, last: Tensor, mode: Tensor) -> tuple[Tensor, Tensor]:
        """The better of two searches, since an optimum of early, scant data must not stick."""
        x, loss = self.run(last, _COARSE_EVALUATIONS)
        if torch.equal(last, mode):
            return x, loss
        other, other_loss = self.run(mode, _COARSE_EVALUATIONS)
        return torch.where((other_loss < loss).unsqueeze(-1), other, x), loss.minimum(other_loss)

    def weigh(self, rows: Rows, count: int, x: Tensor) -> tuple[Tensor, Tensor]:
        """Learn centres and widths together. Each problem stops once it has gained little."""
        x = x.clamp(*self._bounds())
        active = x.new_ones(self.batch, dtype=torch.bool)
        loss = x.new_zeros(self.batch)
        for _ in range(_ROUNDS):
            self.use(rows, count, x)
            self._solve(live=False)
            rows, start = self.rows, self.mean_loss(x)
            moved, after = minimize(
                self.mean_loss, x, self._bounds(), _STEP_GAIN, _ROUND_EVALUATIONS, start
            )
            x, loss = torch.where(active.unsqueeze(-1), moved, x), torch.where(active, after, loss)
            if not (active := active & (start[0] - after > _ROUND_GAIN)).any():
                break
        return self._widen(x), loss

    def _widen(self, x: Tensor) -> Tensor:
        """Let the roughness rise to what the averaged prior needs.

        Independent doubts underrate it: a member with the wrong relevances has little use for it.
        """
        free = {name: torch.zeros_like(p) for name, p in self.parameters.items()}
        free.get("covar_module.sizes.centre", x.new_empty(1))[..., ROUGHNESS] = FARTHEST
        loss = partial(self.mean_loss, members=False)
        return minimize(loss, x, (x, x + self.pack(free)), _STEP_GAIN, _ROUND_EVALUATIONS)[0]

    def run(self, x: Tensor, evaluations: int) -> tuple[Tensor, Tensor]:
        """Search for the best single values. Widths stay as they are."""
        widths = {f"{name}.log_width": torch.ones_like(u.log_width) for name, u in self.doubts}
        held = self.pack({n: torch.zeros_like(p) for n, p in self.parameters.items()} | widths) > 0
        lower, upper = (torch.where(held, x, end) for end in self._bounds())
        gain = max(_GAIN, _GAIN_PER_ROW * self.rows.X.shape[-2])
        return minimize(self.loss, x, (lower, upper), gain, evaluations)

    def _bounds(self) -> tuple[Tensor, Tensor]:
        lower, upper = {}, {}
        limits = {f"{name}.{own}": ends for name, _ in self.doubts for own, ends in LIMITS.items()}
        for name, parameter, constraint in self.model.named_parameters_and_constraints():
            ends = -torch.inf, torch.inf
            # BoTorch's kernels leave their constraints for the optimiser to keep.
            if constraint is not None and not constraint.enforced:
                ends = constraint.lower_bound, constraint.upper_bound
            ends = limits.get(name, ends)
            lower[name], upper[name] = (torch.zeros_like(parameter) + end for end in ends)
        return self.pack(lower), self.pack(upper)

    def pack(self, values: dict[str, Tensor]) -> Tensor:
        parts = (values.get(name, p).detach().to(p) for name, p in self.parameters.items())
        return torch.cat([part.reshape(*self.batch, -1) for part in parts], -1)

    @torch.no_grad()
    def unpack(self, x: Tensor) -> None:
        sizes = [p.numel() // self.batch.numel() for p in self.parameters.values()]
        for parameter, part in zip(self.parameters.values(), x.split(sizes, -1), strict=True):
            parameter.copy_(part.reshape(parameter.shape))

    @torch.enable_grad()
    def loss(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Minus the solved ELBO and the log hyperprior, with its gradient."""
        self.unpack(x)
        try:
            features, q = self._solve(live=True)
        except (NanError, NotPSDError):
            return x.new_full(self.batch, torch.inf), torch.zeros_like(x)
        return self._with_hyperprior(q.elbo, _first_order(features, q))

    @torch.enable_grad()
    def mean_loss(self, x: Tensor, members: bool = True) -> tuple[Tensor, Tensor]:
        """As `loss`, for the evidence of the present sites, averaged over the doubt's `members`."""
        self.unpack(x)
        rows, inputs = self.rows, self.model.transforms(live=True)[0](self.rows.X)
        prior = self.model.prior(True, inputs.shape[:-2] if members else None)
        X, Z = inputs.expand(MEMBERS if members else 1, *inputs.shape), rows.inducing_points(inputs)
        Z = X if Z is inputs else Z.expand(len(X), *Z.shape)
        try:
            # Copies, since autograd refuses counts that were made in inference mode.
            counts = Counts(self.link, rows.successes.clone(), rows.trials.clone())
            evidence = site_evidence(prior, X, Z, counts, rows.sites).mean(0)
        except (NanError, NotPSDError):
            return x.new_full(self.batch, torch.inf), torch.zeros_like(x)
        return self._with_hyperprior(evidence, evidence.sum())

    def _solve(self, live: bool) -> tuple[Features, Solution]:
        rows, inputs = self.rows, self.model.transforms(live)[0](self.rows.X)
        features = Features(self.model.prior(live), inputs, rows.inducing_points(inputs))
        counts = Counts(self.link, rows.successes, rows.trials)
        q = solve(features, counts, rows.sites, ROUGH_TOLERANCE)
        self.rows = rows.with_sites(q.sites)
        return features, q

    def _with_hyperprior(self, value: Tensor, surrogate: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and its gradient, for a `value` whose gradient is that of `surrogate`."""
        hyperprior = value.new_zeros(self.batch) + self.model.log_hyperprior(self.batch)
        total = surrogate + hyperprior.sum()
        gradients = torch.autograd.grad(-total, [*self.parameters.values()], materialize_grads=True)
        loss = -(value.reshape(*self.batch, -1).sum(-1) + hyperprior).detach()
        gradient = self.pack(dict(zip(self.parameters, gradients, strict=True)))
        return loss.nan_to_num(torch.inf, torch.inf, torch.inf), gradient


def _first_order(features: Features, q: Solution) -> Tensor:
    """A scalar with the ELBO's gradient in the prior, which needs no pass through the solver.

    At the optimum, moving q changes nothing to first order. So hold the whitened q, and weigh
    each marginal's mean by the likelihood's slope and its variance by half its curvature.
    """
    tau, nu = q.sites.tensor_split(2, -1)
    effect = features.prior.effect
    weight = tau * shrinkage(tau, None if effect is None else effect.detach())
    slope = nu - tau * q.m
    total = (slope * features.mean - weight * features.variance / 2).sum()
    removed = identity_like(q.root) - q.root @ q.root.mT
    for span, A, _ in features:
        with torch.no_grad():
            by_features = (A @ removed).mul_(weight[..., span, None])
            by_features.addcmul_(slope[..., span, None], q.mean.unsqueeze(-2))
        total = total + (A * by_features).sum()
    if effect is not None:
        total = total + (effect * (slope.square() - tau + tau.square() * q.v)).sum() / 2
    return total

"""A specification's hyperparameters, held as a GPyTorch kernel."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import torch
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from torch import Tensor

from torchkb.models.data.layout import Layout, Number, layout_of
from torchkb.models.data.observations import Observations
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.effects.matern import TaperedMatern
from torchkb.models.prior.specification import Specification
from torchkb.models.prior.terms import Part, Prior, Term

FARTHEST = 12.0  # the most spreads that a hyperparameter may lie from its hyperprior's mode


class TermsKernel(Kernel):
    """A sum of our terms, for GPyTorch."""

    @abstractmethod
    def steady_terms(self) -> list[Term]:
        """The terms that depend on the setting alone."""

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        prior, first, second = Prior(self.steady_terms()), Points(x1.double()), Points(x2.double())
        if diag and x1.shape == x2.shape and torch.equal(x1, x2):
            return prior.variance(first).to(x1.dtype)
        block = prior.against(second)(first).to(x1.dtype)
        return block.diagonal(dim1=-2, dim2=-1) if diag else block

    @property
    def lengthscale(self) -> Tensor:
        """The Matérn's, `batch x 1 x d`."""
        (matern,) = (term for term in self.steady_terms() if isinstance(term, TaperedMatern))
        return matern.inverse_lengthscale.reciprocal() * matern.layout.widths


class TermsMean(Mean):
    """The mean that goes with a `TermsKernel`, and shares its hyperparameters."""

    def __init__(self, kernel: TermsKernel) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        return Prior(self.kernel.steady_terms()).mean(Points(x.double())).to(x.dtype)


class EffectsKernel(TermsKernel):
    """The hyperparameters of a specification, for points like `X` (`batch x n x d`).

    Attributes:
        raw: `batch x p`. A hyperparameter is mode · exp(spread · raw).
        included: `batch x p`: 0 for a hyperparameter that is at its prior's spike, and else 1.
        log_odds_against: `p`: the prior log odds against including each, or 0 if it has no spike.
        domes: Each input's dome, so that a `state_dict` records if a peak or a trough is expected.
        window: `batch x 3 x d`: the part of the box that the effects are scaled to.
        has_window: Whether that is not the whole box for some member of the batch.
    """

    log_mode: Tensor
    spread: Tensor
    light_tailed: Tensor
    log_odds_against: Tensor
    included: Tensor
    domes: Tensor
    window: Tensor
    has_window = False

    def __init__(self, specification: Specification, X: Tensor) -> None:
        with torch.device(X.device):
            super().__init__(batch_shape=X.shape[:-2])
        self.specification = specification
        unit = math.sqrt(specification.likelihood.link.unit_variance)
        priors = [p for p in specification.hyperpriors.values() for _ in range(p.count)]
        columns = {
            "log_mode": [math.log(p.mode * (unit if p.in_log_odds else 1)) for p in priors],
            "spread": [p.spread for p in priors],
            "light_tailed": [p.light_tailed for p in priors],
            "log_odds_against": [math.log(p.odds_against or 1) for p in priors],
        }
        for name, values in columns.items():
            self.register_buffer(name, X.new_tensor(values))
        domes = [one.dome if isinstance(one, Number) else 0 for one in specification.inputs]
        self.register_buffer("domes", X.new_tensor(domes))
        whole = self.layout_on(X.device).whole.to(X)
        self.register_buffer("window", whole.expand(*X.shape[:-2], -1, -1).clone())
        self.raw = torch.nn.Parameter(X.new_zeros(*X.shape[:-2], len(priors)))
        self.register_buffer("included", torch.ones_like(self.raw) * (self.log_odds_against == 0))

    def adapted(self, specification: Specification, X: Tensor) -> "EffectsKernel":
        """A kernel for another specification, which keeps the values of shared hyperparameters."""
        if specification == self.specification:
            return self
        other = EffectsKernel(specification, X)
        for name in self.specification.hyperpriors.keys() & specification.hyperpriors.keys():
            theirs, ours = other.place(name), self.place(name)
            other.raw.data[..., theirs] = self.raw.detach()[..., ours]
            other.included[..., theirs] = self.included[..., ours]
        if specification.window_odds:
            other.set_window(self.window)
        return other

    def layout_on(self, device: torch.device) -> Layout:
        """The layout of the whole box, without any window."""
        return layout_of(self.specification.inputs, device)

    def set_window(self, window: Tensor) -> None:
        """Set the window from a tensor that broadcasts to `batch x 3 x d`."""
        with torch.inference_mode(self.window.is_inference()):
            self.window.copy_(window)
        whole = self.layout_on(self.raw.device).whole
        self.has_window = not torch.allclose(self.window.double(), whole, rtol=0, atol=1e-6)

    def place(self, name: str) -> slice:
        """Where a hyperparameter is among the p."""
        start = 0
        for other, prior in self.specification.hyperpriors.items():
            if other == name:
                return slice(start, start + prior.count)
            start += prior.count
        raise KeyError(name)

    def values(self) -> dict[str, Tensor]:
        """Each hyperparameter, `batch x 1 x count` in float64."""
        values = (self.log_mode + self.spread * self.raw).double().exp() * self.included
        priors = self.specification.hyperpriors
        parts = values.unsqueeze(-2).split([prior.count for prior in priors.values()], -1)
        return dict(zip(priors, parts, strict=True))

    def has(self, effect: Effect) -> bool:
        """Whether some member of the batch includes this effect of the specification."""
        priors = effect.hyperpriors(self.specification.inputs)
        optional = (name for name, prior in priors.items() if prior.odds_against)
        return all(self.included[..., self.place(name)].any() for name in optional)

    def given(self, rows: Observations) -> Given:
        """What effects are built from, for these rows."""
        layout = self.layout_on(self.raw.device)
        layout = layout.within(self.window.double()) if self.has_window else layout
        return Given(self.values(), layout, self.specification.likelihood, rows)

    def parts(self, rows: Observations, effects: list[Effect] | None = None) -> list[Part]:
        """What each effect adds to the prior of these rows. The default is every effect."""
        given, chosen = self.given(rows), self.specification.effects if effects is None else effects
        return [effect.build(given) for effect in chosen if self.has(effect)]

    def steady_terms(self) -> list[Term]:
        likelihood, nothing = self.specification.likelihood, self.raw.new_zeros(0).double()
        statistics = likelihood.statistics(nothing, nothing)
        rows = Observations.of(Points(nothing.view(0, 1)), statistics, likelihood)
        steady = [effect for effect in self.specification.effects if effect.covariate is None]
        return [part for part in self.parts(rows, steady) if isinstance(part, Term)]

    def log_hyperprior(self) -> Tensor:
        """`batch x p` log densities, each relative to its mode.

        For an optional hyperparameter that is included, its prior log odds are subtracted.
        """
        log_ratio = self.spread * self.raw
        gamma = (log_ratio - log_ratio.expm1()) / self.spread.square()
        density = torch.lerp(-self.raw.square() / 2, gamma, self.light_tailed)
        return self.included * (density - self.log_odds_against)

    def _load_from_state_dict(self, *args: Any, **options: Any) -> None:
        super()._load_from_state_dict(*args, **options)
        pairs = zip(self.specification.inputs, self.domes.tolist(), strict=True)
        inputs = (
            replace(one, dome=dome) if isinstance(one, Number) else one for one, dome in pairs
        )
        self.specification = replace(self.specification, inputs=tuple(inputs))
        self.set_window(self.window)

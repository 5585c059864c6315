"""The default prior over the latent: a dome, effects that add, pairs, and a rough remainder.

With u = x − centre and the parabola q = ⅓ − 4u², which averages 0 over the cube,

    g(x) = c + Σ_i a_i [(1 + 0.7 z) q_i + 0.7 z_i q_i + tilt z′_i u_i + waves in x_i]
             + 2 pairs Σ_ij a_i a_j z_ij u_i u_j / amplitude + Matérn(x).

Every z is standard normal, so this is a mean and a kernel. The dome says that people draw a box
around settings that they believe in; the shared z lets the data cancel it. An input's amplitude is
a_i = amplitude · w_i / √d. The relevances w_i have a mean square of 1, and also divide the Matérn's
lengthscale. A level of a choice has only the terms in u, and the Matérn.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from torch import Tensor

from torchkb.models.doubt import Uncertain
from torchkb.models.matern import UNIT, matern_against, matern_features
from torchkb.models.priors import Hyperpriors, Layout
from torchkb.numerics.links import Link

_SHARED_DOME, _OWN_DOME = 0.7, 0.7
_WAVES = {3: 0.15, 4: 0.09}  # half periods in the cube: amplitude
_LEVEL_GAP = 0.35  # a level counts as this share of a number's range
ROUGHNESS = 0  # its place among the hyperparameters
_SCALARS = 6  # hyperparameters before the relevances


class Surface(NamedTuple):
    """The prior at given hyperparameters, fused. Tensors are float64 and `batch x 1 x k`."""

    centre: Tensor
    numbers: Tensor | slice  # the ordered columns
    domes: Tensor  # the mean's coefficient on each parabola
    variances: Tensor  # of the coefficient on each of `_basis`
    pairs: Tensor
    inverse_lengthscale: Tensor
    roughness: Tensor
    constant: Tensor

    def mean(self, X: Tensor) -> Tensor:
        """`batch x n`."""
        return (self._parabolas(X.clamp(0, 1) - self.centre) * self.domes).sum(-1)

    def against(self, Z: Tensor) -> Callable[[Tensor], Tensor]:
        """The function from `batch x n x d` points to their `batch x n x m` covariance with `Z`."""
        right, remainder = self._factors(Z, Z.dtype)

        def block(X: Tensor) -> Tensor:
            basis, u = self._basis(X)
            return remainder(X, u).add_(basis @ right)

        return block

    def variance(self, X: Tensor) -> Tensor:
        """`batch x n`."""
        return self._variance(*self._basis(X))

    def in_single_precision(
        self, Z: Tensor, columns: Tensor
    ) -> Callable[[Tensor], tuple[Tensor, ...]]:
        """From points to `mean`, `variance` and `against(Z)` · `columns`, the last only roughly."""
        right, remainder = self._factors(Z, torch.float32)
        right, columns = (right @ columns).float(), columns.float()

        def read(X: Tensor) -> tuple[Tensor, ...]:
            basis, u = self._basis(X)
            product = (remainder(X, u) @ columns).add_(basis.float() @ right)
            return basis[..., -2], self._variance(basis, u), product

        return read

    def random_features(self, count: int) -> Callable[[Tensor], Tensor]:
        """Features whose inner products estimate the covariance. It uses torch's generator."""
        rough = matern_features(self.inverse_lengthscale, count)
        # The product of two random projections has the squared inner product as its covariance.
        first, second = torch.randn_like(self.pairs.new_empty(2, self.pairs.shape[-1], count // 4))

        def features(X: Tensor) -> Tensor:
            basis, u = self._basis(X)
            u = u * self.pairs.sqrt()
            pairs = (u @ first) * (u @ second) / math.sqrt(count // 4)
            parts = basis * self.variances.sqrt(), pairs, rough(X) * self.roughness.sqrt()
            return torch.cat(parts, -1)

        return features

    def varying(self, features: Tensor) -> Tensor:
        """`random_features` with the constant's at 0."""
        places = torch.arange(features.shape[-1], device=features.device)
        return features * (places != self.variances.shape[-1] - 1)

    def _factors(self, Z: Tensor, dtype: torch.dtype) -> tuple[Tensor, Callable[..., Tensor]]:
        """The covariance with `Z`: what multiplies `_basis`, and the rest as a function of X, u."""
        rough, (basis, u) = matern_against(Z, self.inverse_lengthscale, dtype), self._basis(Z)
        paired, roughness = (u * self.pairs).mT.to(dtype), (UNIT * self.roughness).to(dtype)

        def remainder(X: Tensor, u: Tensor) -> Tensor:
            inner = u.to(dtype) @ paired
            return (rough(X) * roughness).addcmul_(inner, inner)

        return (basis * self.variances).mT, remainder

    def _variance(self, basis: Tensor, u: Tensor) -> Tensor:
        additive, inner = basis.square() @ self.variances.mT, u.square() @ self.pairs.mT
        return (additive + self.roughness).addcmul_(inner, inner).squeeze(-1)

    def _basis(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The functions with independent coefficients, and u. Beyond the cube they level off."""
        x = X.clamp(0, 1)
        u = x - self.centre
        parabolas, angles = self._parabolas(u), math.pi * x[..., self.numbers]
        dome = (parabolas * self.domes).sum(-1, keepdim=True)
        parts = [u, parabolas, *((k * angles).cos() for k in _WAVES)]
        parts = [part.expand(*dome.shape[:-1], -1) for part in parts]
        return torch.cat([*parts, dome, torch.ones_like(dome)], -1), u

    def _parabolas(self, u: Tensor) -> Tensor:
        return torch.rsub(u[..., self.numbers].square(), 1 / 3, alpha=4)


class SurfaceKernel(Kernel):
    """The default prior as a GPyTorch kernel, for points like `X` (`batch x n x d`)."""

    ordered: Tensor
    domes: Tensor
    centre: Tensor
    inputs: Tensor
    irregularity: Tensor

    def __init__(self, X: Tensor, link: Link, layout: Layout, priors: Hyperpriors) -> None:
        with torch.device(X.device):
            super().__init__(batch_shape=X.shape[:-2])
        ordered, unit = X.new_tensor(layout.ordered, dtype=torch.bool), link.unit_variance
        self.register_buffer("ordered", ordered)
        self.register_buffer("domes", X.new_tensor(layout.domes))
        self.register_buffer("centre", ordered * X.new_tensor(layout.start or 0.5))
        self.register_buffer("inputs", X.new_tensor(layout.inputs))
        self.register_buffer("irregularity", X.new_tensor(priors.irregularity))
        scalars = (
            priors.roughness.times(unit),
            priors.amplitude.times(unit**0.5),
            priors.pairs,
            priors.tilt,
            priors.lengthscale,
            priors.constant.times(unit),
        )
        self.sizes = Uncertain([*scalars, *[priors.relevance] * X.shape[-1]], X)

    def surface(self, members_of: torch.Size | None = None) -> Surface:
        """The prior, averaged over the doubt in its hyperparameters; see `Uncertain.moments`."""
        means, squares = (moment.unsqueeze(-2) for moment in self.sizes.moments(members_of))
        roughness, amplitude, _, _, _, constant = means[..., :_SCALARS].split(1, -1)
        _, amplitude_2, pairs_2, tilt_2, length_2, _ = squares[..., :_SCALARS].split(1, -1)
        norm, inputs = squares[..., _SCALARS:].mean(-1, keepdim=True), self.inputs.double()
        # Each input's share of the whole: w / √d, and its mean square.
        share = means[..., _SCALARS:] * (norm * inputs).rsqrt()
        share_2 = squares[..., _SCALARS:] / (norm * inputs)
        numbers = slice(None) if self.ordered.all() else self.ordered.nonzero().squeeze(-1)
        a, a_2 = (amplitude * share)[..., numbers], (amplitude_2 * share_2)[..., numbers]
        domes, own = self.domes.double()[numbers], self.irregularity.double().square() * a_2

        # Distances and slopes see a level as a short step.
        weight = share_2 * torch.where(self.ordered, 1, share.new_tensor(_LEVEL_GAP**2))
        variances = (
            amplitude_2 * tilt_2 * weight,
            _OWN_DOME**2 * own + domes.square() * (a_2 - a.square()).clamp(min=0),
            *(size**2 * own for size in _WAVES.values()),
            torch.full_like(constant, _SHARED_DOME**2),
            constant,
        )
        return Surface(
            self.centre.double().clone(),
            numbers,
            domes * a,
            torch.cat(variances, -1),
            2 * amplitude * pairs_2.sqrt() * weight,
            weight.sqrt() / length_2.sqrt(),
            roughness,
            constant,
        )

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        surface = self.surface()
        if diag and x1.shape == x2.shape and torch.equal(x1, x2):
            return surface.variance(x1.double()).to(x1.dtype)
        block = surface.against(x2.double())(x1.double()).to(x1.dtype)
        return block.diagonal(dim1=-2, dim2=-1) if diag else block

    @property
    def lengthscale(self) -> Tensor:
        """The Matérn's, `batch x 1 x d`."""
        return self.surface().inverse_lengthscale.reciprocal().to(self.centre.dtype)

    def state_of_matern(
        self, constant: Tensor, variance: Tensor, lengthscale: Tensor, prefix: str
    ) -> dict[str, Tensor]:
        """`state_dict` entries that make this a constant plus a Matérn (`batch x 1`, or `x d`)."""
        one, relevance = torch.ones_like(constant), lengthscale.reciprocal()
        overall = (relevance.square().mean(-1, keepdim=True) * self.inputs.to(one)).rsqrt()
        scalars = variance, 1e-12 * one, one, one, overall, constant
        values = torch.cat([*scalars, relevance * overall], -1)
        own = {name: buffer.clone() for name, buffer in self.named_buffers(recurse=False)}
        own["ordered"].fill_(True)
        return {prefix + k: v for k, v in own.items()} | self.sizes.state_at(
            values, prefix + "sizes."
        )


class DomeMean(Mean):
    """The default prior's mean, for GPyTorch. It shares the kernel's hyperparameters."""

    def __init__(self, kernel: SurfaceKernel) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        return self.kernel.surface().mean(x.double()).to(x.dtype)

"""The default prior over the latent: a dome, effects that add, pairs, and a rough remainder.

With u = x − centre and the parabola q = ⅓ − 4u², which averages 0 over the cube,

    g(x) = c + Σ_i a_i [(1 + 0.7 z) q_i + 0.7 z_i q_i + tilt z′_i u_i + waves in x_i]
             + 2 pairs Σ_ij a_i a_j z_ij u_i u_j / amplitude + exp(focus · mean q) Matérn(x).

Every z is standard normal, so this is a mean and a kernel. The dome says that people draw a box
around settings that they believe in; the shared z lets the data cancel it. For the same reason the
focus makes a bump likelier in the middle than in a corner. An input's amplitude is
a_i = amplitude · w_i / √d. The relevances w_i have a mean square of 1, and also divide the Matérn's
lengthscale. A level of a choice has only the terms in u, and the Matérn.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchkb.models.matern import UNIT, matern_against, matern_features

WAVES = {3: 0.15, 4: 0.09}  # half periods in the cube: amplitude


class _Terms(NamedTuple):
    """What the prior is made of, at `batch x n x d` points."""

    basis: Tensor  # the functions with independent coefficients; the last two are the mean and 1
    u: Tensor
    envelope: Tensor  # the Matérn's standard deviation, `batch x n x 1`


class Surface(NamedTuple):
    """The prior at given hyperparameters, fused. Tensors are float64 and `batch x 1 x k`."""

    centre: Tensor
    numbers: Tensor | slice  # the ordered columns
    domes: Tensor  # the mean's coefficient on each parabola
    focus: Tensor  # and the log envelope's
    variances: Tensor  # of the coefficient on each of the basis
    pairs: Tensor
    inverse_lengthscale: Tensor
    roughness: Tensor
    constant: Tensor

    def mean(self, X: Tensor) -> Tensor:
        """`batch x n`."""
        return (self._parabolas(X.clamp(0, 1) - self.centre) @ self.domes.mT).squeeze(-1)

    def against(self, Z: Tensor) -> Callable[[Tensor], Tensor]:
        """The function from `batch x n x d` points to their `batch x n x m` covariance with `Z`."""
        right, remainder = self._factors(Z, Z.dtype)

        def block(X: Tensor) -> Tensor:
            terms = self._terms(X)
            return remainder(X, terms).add_(terms.basis @ right)

        return block

    def variance(self, X: Tensor) -> Tensor:
        """`batch x n`."""
        return self._variance(self._terms(X))

    def in_single_precision(
        self, Z: Tensor, columns: Tensor
    ) -> Callable[[Tensor], tuple[Tensor, ...]]:
        """From points to `mean`, `variance` and `against(Z)` · `columns`, the last only roughly."""
        right, remainder = self._factors(Z, torch.float32)
        right, columns = (right @ columns).float(), columns.float()

        def read(X: Tensor) -> tuple[Tensor, ...]:
            terms = self._terms(X)
            product = (remainder(X, terms) @ columns).add_(terms.basis.float() @ right)
            return terms.basis[..., -2], self._variance(terms), product

        return read

    def random_features(self, count: int) -> Callable[[Tensor], Tensor]:
        """Features whose inner products estimate the covariance. It uses torch's generator."""
        rough = matern_features(self.inverse_lengthscale, count)
        # The product of two random projections has the squared inner product as its covariance.
        first, second = torch.randn_like(self.pairs.new_empty(2, self.pairs.shape[-1], count // 4))

        def features(X: Tensor) -> Tensor:
            basis, u, envelope = self._terms(X)
            u = u * self.pairs.sqrt()
            pairs = (u @ first) * (u @ second) / math.sqrt(count // 4)
            return torch.cat([basis * self.variances.sqrt(), pairs, rough(X) * envelope], -1)

        return features

    def varying(self, features: Tensor) -> Tensor:
        """`random_features` with the constant's at 0."""
        places = torch.arange(features.shape[-1], device=features.device)
        return features * (places != self.variances.shape[-1] - 1)

    def _factors(self, Z: Tensor, dtype: torch.dtype) -> tuple[Tensor, Callable[..., Tensor]]:
        """The covariance with `Z`: what multiplies the basis, and the rest as a function."""
        rough, theirs = matern_against(Z, self.inverse_lengthscale, dtype), self._terms(Z)
        paired, sizes = (theirs.u * self.pairs).mT.to(dtype), (UNIT * theirs.envelope).mT.to(dtype)

        def remainder(X: Tensor, terms: _Terms) -> Tensor:
            inner = terms.u.to(dtype) @ paired
            return (terms.envelope.to(dtype) * sizes).mul_(rough(X)).addcmul_(inner, inner)

        return (theirs.basis * self.variances).mT, remainder

    def _variance(self, terms: _Terms) -> Tensor:
        basis, u, envelope = terms
        additive, inner = basis.square() @ self.variances.mT, u.square() @ self.pairs.mT
        return additive.addcmul_(inner, inner).addcmul_(envelope, envelope).squeeze(-1)

    def _terms(self, X: Tensor) -> _Terms:
        """Beyond the cube they level off."""
        x = X.clamp(0, 1)
        u = x - self.centre
        parabolas, numbers = self._parabolas(u), x[..., self.numbers]
        dome = parabolas @ self.domes.mT
        parts = [u, parabolas, *((k * math.pi * numbers).cos() for k in WAVES)]
        parts = [part.expand(*dome.shape[:-1], -1) for part in parts]
        envelope = (parabolas @ self.focus.mT).exp() * self.roughness.sqrt()
        return _Terms(torch.cat([*parts, dome, torch.ones_like(dome)], -1), u, envelope)

    def _parabolas(self, u: Tensor) -> Tensor:
        return torch.rsub(u[..., self.numbers].square(), 1 / 3, alpha=4)

"""The latent posterior, factorised once and read many times."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import torch
from linear_operator.utils.cholesky import psd_safe_cholesky
from torch import Tensor

from torchkb.models.covariance import JITTER, Prior
from torchkb.models.features import Features
from torchkb.models.own import Own, Tried
from torchkb.models.rows import Rows
from torchkb.models.sites import Solution
from torchkb.numerics.linalg import identity_like, squared_norms
from torchkb.numerics.links import Link
from torchkb.numerics.memory import in_chunks

#: From `b x q x d` points to means and variances (`b x q`), and covariances (`b x q x p`).
Reader = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]

MAX_JOINT = 2**28  # numbers in a joint covariance (2 GB)
# A row of a table may be an outlier that no column foretells. Looking for one costs a run of every
# row, so it pays once a study has spent more than that. The extra variance of an untried row is
# 1 when the information so far, shared out, would give each row this much; and it grows to a limit.
_AFFORDABLE, _WIDEST = 18.0, 9.0


class Belief(Protocol):
    """All that an acquisition function reads. Points are `b x q x d`, and results float64."""

    @property
    def link(self) -> Link: ...

    @property
    def trials(self) -> Tensor | None:
        """`batch x 1`: the total so far, if it is known."""

    @property
    def train_X(self) -> Tensor:
        """`batch x n x d`: the points tried, as the user gave them."""

    def marginals(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Means and variances, `b x q`."""

    def joint(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Means, and covariances `b x q x q`."""

    def beside(self, points: Tensor) -> Reader:
        """The function that gives `marginals`, and covariances with `batch x p x d` `points`."""

    def guarded(self) -> "Belief":
        """For questions about the far tail: an untried point of a finite set may be an outlier."""


def as_rows(X: Tensor, batch: torch.Size) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Fold t-batch dimensions into rows (`batch x bq x d`), so that a product is one BLAS call.

    Also returns the function that unfolds a `batch x bq x k` result to `b x batch x q x k`.
    """
    extra = X.dim() - 2 - len(batch)
    if extra <= 0:
        return X, lambda rows: rows
    leading, behind = [*range(extra)], [*range(-2 - extra, -2)]
    sizes = (*X.shape[:extra], X.shape[-2])
    folded = X.movedim(leading, behind).flatten(-2 - extra, -2)
    return folded, lambda rows: rows.unflatten(-2, sizes).movedim(behind, leading)


def check_joint(X: Tensor, batch: torch.Size) -> None:
    """Refuse a joint covariance that would exhaust memory."""
    size = torch.broadcast_shapes(X.shape[:-2], batch).numel() * X.shape[-2] ** 2
    if size > MAX_JOINT:
        raise ValueError(
            f"A joint covariance for X of shape {tuple(X.shape)} has {size:.1e} entries, and the "
            f"limit is {MAX_JOINT:.1e}. Use predict for marginals, or ThompsonSampling for draws."
        )


@dataclass(frozen=True, eq=False)
class SparseBelief:
    """q from solved sites. Later changes to the model do not reach it.

    With the kernel row k = `block(x)` against `Z`, the data add k · `weights` to the prior's mean,
    and remove |k `upper`|² of its variance.
    """

    prior: Prior
    link: Link
    transform: Callable[[Tensor], Tensor]
    rows: Rows
    train_X: Tensor
    sites: Tensor
    Z: Tensor
    block: Callable[[Tensor], Tensor]
    upper: Tensor  # triangular
    weights: Tensor  # `batch x 1 x m`
    q: Solution
    root: Tensor  # of the prior's covariance at the inducing points of `q`
    table_rows: int | None  # if the points are known to be those of a table
    tail: Tensor | None = None  # the guard's variance

    @classmethod
    def of(
        cls,
        features: Features,
        q: Solution,
        rows: Rows,
        link: Link,
        transform: Callable[[Tensor], Tensor],
        table_rows: int | None,
    ) -> "SparseBelief":
        removed = (1 + 1e-14) * identity_like(q.root) - q.root @ q.root.mT
        removed = psd_safe_cholesky(removed.flip(-2, -1)).flip(-2, -1)
        both = torch.cat([removed, q.mean.unsqueeze(-1)], -1)
        both = torch.linalg.solve_triangular(features.root.mT, both, upper=True)
        upper, weights = both[..., :-1].contiguous(), both[..., -1:].mT.contiguous()
        factors = features.Z, features.block, upper, weights, q, features.root
        return cls(features.prior, link, transform, rows, rows.X, q.sites, *factors, table_rows)

    @property
    def trials(self) -> Tensor:
        return self.rows.trials.sum(-1, keepdim=True)

    @property
    def batch(self) -> torch.Size:
        return self.rows.X.shape[:-2]

    @property
    def width(self) -> int:
        """The numbers in one point's kernel rows."""
        return self.Z.shape[:-1].numel()

    def guarded(self) -> "SparseBelief":
        return self if self.table_rows is None else self._guarded

    def bolder(self, step: float) -> "SparseBelief":
        """With the mean as it is under e^step times the prior's covariance, to first order."""
        slope = self.q.root @ (self.q.root.mT @ self.q.mean.unsqueeze(-1))
        slope = torch.linalg.solve_triangular(self.root.mT, slope, upper=True)
        return replace(self, weights=self.weights + step * slope.mT)

    def marginals(self, X: Tensor) -> tuple[Tensor, Tensor]:
        return self.marginals_by(lambda rows: self.smooth(rows, self.block(rows)), X, self.width)

    def marginals_by(
        self, smooth: Callable[[Tensor], Tensor], X: Tensor, width: int
    ) -> tuple[Tensor, Tensor]:
        """`marginals`, where `smooth` stands in for that method and holds `width` numbers a row."""
        rows, unfold = as_rows(self.transform(X), self.batch)
        m, v = unfold(in_chunks(smooth, rows, width)).unbind(-1)
        return (m, v) if (own := self.own(X)) is None else own.marginals(m, v)

    def joint(self, X: Tensor) -> tuple[Tensor, Tensor]:
        check_joint(X, self.batch)
        inputs = self.transform(X)
        rows, unfold = as_rows(inputs, self.batch)
        block = self.block(rows)
        m, factor = unfold(self.mean(rows, block).unsqueeze(-1)), unfold(block @ self.upper)
        covariance = self.prior.covariance.against(inputs)(inputs) - factor @ factor.mT
        m, covariance = m.squeeze(-1), covariance + JITTER * identity_like(covariance)
        if (own := self.own(X)) is None:
            return m, covariance
        return own.share * (m + own.shift), own.covariance(covariance, own)

    def beside(self, points: Tensor) -> Reader:
        inputs, theirs = self.transform(points), self.own(points)
        removed = self.upper @ (self.block(inputs) @ self.upper).mT
        batch, sizes = removed.shape[:-2], removed.shape[-2:]
        Z = torch.cat([part.expand(*batch, -1, -1) for part in (self.Z, inputs)], -2)
        blocks = self.prior.covariance.against(Z)

        def smooth(rows: Tensor) -> Tensor:
            block, prior = blocks(rows).split([*sizes], -1)
            return torch.cat([self.smooth(rows, block), prior - block @ removed], -1)

        def read(X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            rows, unfold = as_rows(self.transform(X), batch)
            parts = unfold(in_chunks(smooth, rows, Z.shape[:-1].numel()))
            m, v, covariance = parts[..., 0], parts[..., 1], parts[..., 2:]
            if (own := self.own(X)) is None or theirs is None:
                return m, v, covariance
            return *own.marginals(m, v), own.covariance(covariance, theirs)

        return read

    def own(self, X: Tensor) -> Own | None:
        """What `b x q x d` points have beside the smooth part, if anything."""
        if self.prior.effect is None and self.tail is None:
            return None
        rows, unfold = as_rows(X, self.batch)
        return Own(*(unfold(part.unsqueeze(-1)).squeeze(-1) for part in self._tried.at(rows)))

    def mean(self, rows: Tensor, block: Tensor) -> Tensor:
        """The smooth part's, at transformed `batch x n x d` rows with this kernel block."""
        return self.prior.mean(rows) + (self.weights @ block.mT).squeeze(-2)

    def smooth(self, rows: Tensor, block: Tensor) -> Tensor:
        """`mean`, and the variance beside it: `batch x n x 2`."""
        v = self.prior.covariance.variance(rows) - squared_norms(block, self.upper)
        return torch.stack([self.mean(rows, block), v.clamp(min=0) + JITTER], -1)

    @cached_property
    def _tried(self) -> Tried:
        return Tried(self.train_X, self.sites, self.prior.effect, self.tail)

    @cached_property
    def _guarded(self) -> "SparseBelief":
        assert self.table_rows is not None
        each = self.rows.tau.sum(-1, keepdim=True) / self.table_rows
        return replace(self, tail=(each / _AFFORDABLE).square().clamp(max=_WIDEST))

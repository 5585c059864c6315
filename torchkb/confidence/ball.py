"""The assumption about f: it lies within a radius of a center, in a kernel's RKHS."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchkb.models.prior.copies import frozen
from torchkb.models.prior.user_kernel import KernelFunction, KernelLike
from torchkb.numerics.caching import cached_property
from torchkb.numerics.checks import require
from torchkb.tables import as_real

ROUNDING = 1e-14  # allowed for in float64: in an entry or an eigenvalue, relative to the largest
_UNITS = 16  # of the last place, allowed for in the entries of a coarser dtype


class Ball:
    """A checked float64 copy of the caller's kernel and center, and `R x 1` radii for R runs."""

    def __init__(
        self,
        kernel: KernelLike,
        center: Any,
        norm_bound: Any,
        batch: torch.Size,
        device: torch.device,
    ) -> None:
        self.kernel = KernelFunction(kernel, device)
        if isinstance(center, torch.nn.Module):
            center = frozen(center).to(device)
        elif not callable(center):
            center = as_real("center", 0 if center is None else center, device).double()
            if center.dim() or not center.isfinite():
                raise ValueError(f"center must be a finite number or a function, but is {center}.")
        self._center = center

        radius = as_radius(norm_bound, device)
        if radius.shape not in ((), batch):
            raise ValueError(
                f"norm_bound must be a number or have the data's batch shape {tuple(batch)}, "
                f"but has shape {tuple(radius.shape)}."
            )
        self.radius = radius.expand(batch).reshape(-1, 1).clone()

    def matrix(self, X: Tensor, Z: Tensor) -> Tensor:
        """k(X, Z), `m x n`."""
        if len(X) == 0 or len(Z) == 0:
            return X.new_zeros(len(X), len(Z))
        return _checked("kernel", self.kernel(X, Z), (len(X), len(Z)))

    def variance(self, X: Tensor) -> Tensor:
        """k(x, x) for each row."""
        return _checked("kernel", self.kernel.variance(X), (len(X),))

    def size(self, like: Tensor) -> float:
        """k(x, x) at its larger of all zeros and all ones, or 1 if that says nothing."""
        origin = like.new_zeros(1, like.shape[-1])
        variances = self.kernel.variance(torch.cat([origin, origin + 1])).detach()
        return float(variances.nan_to_num(0, 0, 0).clamp(min=0).max()) or 1.0

    def center(self, X: Tensor) -> Tensor:
        """c(x) for each row."""
        if isinstance(self._center, Tensor):
            return self._center.expand(len(X))
        values = self._center(X)
        return _checked("center", values.squeeze(1) if values.dim() == 2 else values, (len(X),))


def as_radius(norm_bound: Any, device: torch.device | None = None) -> Tensor:
    """A checked norm bound, or one for each run, in float64."""
    radius = as_real("norm_bound", norm_bound, device).detach().double()
    require("norm_bound", radius, (radius > 0) & radius.isfinite(), "be finite and above 0")
    return radius


class Spectrum(NamedTuple):
    """Eigenvalues, ascending, and their vectors."""

    values: Tensor
    vectors: Tensor


class Gram:
    """The kernel matrix of n distinct rows, computed and factorised when first needed."""

    def __init__(self, ball: Ball, rows: Tensor) -> None:
        self._ball, self.rows = ball, rows

    @cached_property
    def _computed(self) -> Tensor:
        if len(self.rows) == 0:
            return self.rows.new_zeros(0, 0)
        return self._ball.kernel.as_computed(self.rows, self.rows).detach()

    @cached_property
    def matrix(self) -> Tensor:
        return _checked("kernel", self._computed, (len(self.rows), len(self.rows)))

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(*torch.linalg.eigh(self.matrix))

    @cached_property
    def error(self) -> float:
        """η, such that each k(x, x′) is taken to be right to within ½ η √(k(x, x) k(x′, x′)).

        It follows the precision that the entries have, and how far the matrix is from symmetric
        and positive semi-definite. One that is too far for rounding to explain is refused.
        """
        if not self.matrix.any():
            return ROUNDING
        least, largest = self.spectrum.values[[0, -1]].tolist()
        defect = max(-least, float((self.matrix - self.matrix.T).abs().max()))
        rounding = max(ROUNDING, _UNITS * torch.finfo(_precision(self._computed)).eps)
        if defect > max(1e-7, rounding) * largest:
            raise ValueError(
                f"kernel must be symmetric and positive semi-definite, but its matrix at the data "
                f"falls short by {defect:.3g}. If it computes in float32, use float64."
            )
        unexplained = defect - ROUNDING * largest
        return max(rounding, 4 * unexplained / float(self.matrix.diagonal().mean()))

    def distance(self, w: Tensor, cross: Tensor | float, variance: Tensor | float) -> Tensor:
        """The RKHS norm of a functional less Σ w_i k(x_i, ·), rounded up: `P x 1`."""
        square = variance + (w * (w @ self.matrix - 2 * cross)).sum(-1, keepdim=True)
        size = variance + (w.abs() @ self.matrix.diagonal().sqrt().unsqueeze(-1)).square()
        return (square.clamp(min=0) + self.error * size + 1e-300).sqrt()


def _precision(values: Tensor) -> torch.dtype:
    """The dtype that `values` were computed in, even if they were cast to float64 afterwards."""
    if values.dtype != torch.float64:
        return values.dtype if values.is_floating_point() else torch.float64
    fits = (values == values.float()).all()
    # Whole numbers and short binary fractions, such as ½, fit in float32 without being rounded.
    rounded = (values.frexp().mantissa * 2**20).frac().bool() & values.frac().bool()
    return torch.float32 if fits and rounded.any() else torch.float64


def _checked(name: str, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    if values.shape != shape:
        raise ValueError(
            f"{name} must give shape {shape} here, with no batch dimensions, "
            f"but gave {tuple(values.shape)}."
        )
    if not values.isfinite().all():
        raise ValueError(f"{name} gave a value that is not finite.")
    return values.double()

"""A user's kernel: as a term of the prior, and as dense float64 blocks."""

from collections.abc import Callable
from typing import Any

import gpytorch
import torch
from botorch.exceptions import UnsupportedError
from botorch.sampling.pathwise import gen_kernel_features
from gpytorch.kernels import AdditiveKernel, ConstantKernel, Kernel
from torch import Tensor

from torchkb.models.data.points import Points
from torchkb.models.prior.copies import frozen
from torchkb.models.prior.terms import PointMap, Term

#: A GPyTorch kernel, or any function from `... x n x d` and `... x m x d` to `... x n x m`.
KernelLike = Callable[[Tensor, Tensor], Any]


class KernelTerm(Term):
    """Unless it is `live`, it holds a copy, which later training does not reach."""

    def __init__(self, kernel: Kernel, live: bool) -> None:
        self._kernel = kernel if live else frozen(kernel)
        self._function = KernelFunction(self._kernel, live=True)

    def against(self, Z: Points, dtype: torch.dtype = torch.float64) -> PointMap:
        return lambda points: self._function(points.X, Z.X).to(dtype)

    def variance(self, points: Points) -> Tensor:
        return self._function.variance(points.X)

    def random_features(self, count: int, width: int) -> PointMap:
        maps = [_feature_map(part, count, width) for part in _summands(self._kernel)]
        return lambda points: torch.cat([features(points) for features in maps], -1)


def _summands(kernel: Kernel) -> list[Kernel]:
    if isinstance(kernel, AdditiveKernel):
        return [part for child in kernel.kernels for part in _summands(child)]
    return [kernel]


def _feature_map(kernel: Kernel, count: int, width: int) -> PointMap:
    if isinstance(kernel, ConstantKernel):
        return lambda at: kernel.constant.sqrt().unsqueeze(-1) * torch.ones_like(at.X[..., :1])
    try:
        features = gen_kernel_features(kernel, num_inputs=width, num_outputs=count)
    except NotImplementedError:
        raise UnsupportedError(
            "Pathwise draws need a sum of constant, RBF and Matérn kernels (scaled or not), but "
            f"the model has a {type(kernel).__name__}. Use MaxPosteriorSampling or KLUCB."
        ) from None
    return lambda points: features(points.X)


class KernelFunction:
    """A module is copied in float64, so training it later does not reach this.

    Args:
        kernel: The kernel.
        device: Where to put the copy. By default it stays where the module is.
        live: Use a float64 module itself, so that blocks are differentiable in its parameters.
    """

    def __init__(
        self, kernel: KernelLike, device: torch.device | None = None, *, live: bool = False
    ) -> None:
        if not callable(kernel) or isinstance(kernel, type):
            raise TypeError(f"kernel must be a GPyTorch kernel or a function, but is {kernel!r}.")
        if isinstance(kernel, torch.nn.Module) and not live:
            kernel = frozen(kernel).to(device)
        self._kernel = kernel

    def __call__(self, X: Tensor, Z: Tensor) -> Tensor:
        """`batch x n x m`, between `batch x n x d` and `batch x m x d` points."""
        return self.as_computed(X, Z).double()

    def as_computed(self, X: Tensor, Z: Tensor) -> Tensor:
        """The same block, in the dtype that the kernel gave it."""
        if isinstance(self._kernel, torch.nn.Module):
            X, Z = X.double(), Z.double()
        return self._kernel(X, Z).to_dense()

    def variance(self, X: Tensor) -> Tensor:
        """`batch x n`. A plain function has to give its whole block for this."""
        if isinstance(self._kernel, gpytorch.kernels.Kernel):
            return self._kernel(X.double(), diag=True).to_dense()
        return self(X, X).diagonal(dim1=-2, dim2=-1)

"""Kernel matrices and distances between arms."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchkb.models.prior.user_kernel import KernelFunction, KernelLike


@torch.no_grad()
def gram(kernel: KernelLike, X: Tensor, Z: Tensor | None = None) -> Tensor:
    """The dense matrix k(X, Z), on X's device and in its dtype. Z defaults to X."""
    return KernelFunction(kernel, X.device)(X, X if Z is None else Z).to(X)


def by_kernel_matrix(
    work: Callable[..., Sequence[Tensor]], arms: Tensor, *data: Tensor
) -> Sequence[Tensor]:
    """`work(K x d arms, *data)`, where the data and the results have the R runs first.

    Runs are one batch only if they share their arms, and so a kernel matrix.
    """
    if arms.dim() == 2:
        return work(arms, *data)
    results = map(work, arms, *(part.split(1) for part in data))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def distances(X: Tensor, factor: float | Tensor = 1.0) -> Tensor:
    """`... x K x K` Euclidean distances, 0 on the diagonal, times a number or one for each run."""
    factor = torch.as_tensor(factor, dtype=X.dtype, device=X.device)[..., None, None]
    return factor * torch.cdist(X, X, compute_mode="donot_use_mm_for_euclid_dist")


def played(pulls: Tensor) -> Tensor:
    """`R x n` arm numbers that include every played arm, padded with unplayed ones."""
    return pulls.topk(max(int(pulls.count_nonzero(-1).max()), 1)).indices


def rows(matrix: Tensor, index: Tensor) -> Tensor:
    """`R x n x d`: each run's rows `index` (`R x n`) of a `K x d` or `R x K x d` matrix."""
    runs = torch.arange(len(index), device=index.device)
    return matrix.expand(len(index), -1, -1)[runs[:, None], index]

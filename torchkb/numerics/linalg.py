"""Matrix products that skip the half which is zero or repeated. BLAS has them; torch does not."""

from functools import reduce

import torch
from torch import Tensor
from torch.linalg import vector_norm

_BLOCK = 64


def identity_like(matrix: Tensor) -> Tensor:
    """The identity with the width, dtype and device of `matrix`."""
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def over_lower(rows: Tensor, lower: Tensor) -> Tensor:
    """rows · lower⁻ᵀ."""
    return torch.linalg.solve_triangular(lower.mT, rows, upper=True, left=False)


def gain(covariance: Tensor, precision: Tensor) -> Tensor:
    """The upper triangular G with G Gᵀ = (covariance + diag(1 / precision))⁻¹."""
    root = (precision + 1e-300).sqrt()
    scaled = root.unsqueeze(-1) * covariance * root.unsqueeze(-2)
    lower = torch.linalg.cholesky_ex(scaled + identity_like(scaled)).L
    return over_lower(torch.diag_embed(root), lower)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    """matrix · vector, for batches of both."""
    return (matrix @ vector.unsqueeze(-1)).squeeze(-1)


def squared_norms(rows: Tensor, upper: Tensor) -> Tensor:
    """The squared norm of each row of rows · upper, for an upper triangular `upper`."""
    blocks = (
        rows[..., :stop] @ upper[..., :stop, start:stop] for start, stop in _spans(rows, upper)
    )
    return reduce(torch.add, (vector_norm(block, dim=-1).square() for block in blocks))


def weighted_gram(rows: Tensor, weights: Tensor) -> Tensor:
    """rowsᵀ · diag(weights) · rows."""
    spans = _spans(rows, rows)
    if len(spans) == 1:
        return (rows * weights.unsqueeze(-1)).mT @ rows
    gram = rows.new_zeros(*weights.shape[:-1], rows.shape[-1], rows.shape[-1])
    for start, stop in spans:
        weighted = rows[..., start:stop] * weights.unsqueeze(-1)
        gram[..., start:stop, :stop] = weighted.mT @ rows[..., :stop]
    return gram.tril() + gram.tril(-1).mT


def _spans(rows: Tensor, matrix: Tensor) -> list[tuple[int, int]]:
    """Up to four ranges of columns; one, where the product is too small to repay the calls."""
    width = matrix.shape[-1]
    count = 1 if rows.shape[-2] < 256 else max(1, min(4, width // _BLOCK))
    return [(width * i // count, width * (i + 1) // count) for i in range(count)]

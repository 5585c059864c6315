"""Hashing, merging and sampling the rows of a tensor."""

from functools import cache

import torch
from torch import Tensor

from torchkb.numerics.broadcasting import broadcast_shapes
from torchkb.numerics.memory import in_chunks

_RESOLUTION = 1e12


def scramble(bits: Tensor) -> Tensor:
    """Mix int64 bits, with the multipliers of SplitMix64 (Steele et al. 2014)."""
    for shift, multiplier in ((30, -4658895280553007687), (27, -7723592293110705685), (31, 1)):
        bits = (bits >> shift).bitwise_and_(2 ** (64 - shift) - 1).bitwise_xor_(bits)
        bits = bits if multiplier == 1 else bits.mul_(multiplier)
    return bits


def row_keys(X: Tensor) -> Tensor:
    """A 64-bit hash of each row, the same on every device. Equal keys are taken as equal rows."""
    if not X.shape[-1]:
        return X.new_ones(X.shape[:-1], dtype=torch.int64)
    columns = _column_keys(X.shape[-1], X.device)

    def keys(rows: Tensor) -> Tensor:
        bits = (rows.double() + 0.0).view(torch.int64)  # adding 0 turns −0 into 0
        return scramble(bits.bitwise_xor_(columns)).sum(-1, keepdim=True)

    return in_chunks(keys, X.detach().flatten(end_dim=-2), 4 * len(columns)).view(X.shape[:-1])


def rounded(X: Tensor) -> Tensor:
    """`X` in whole multiples of 1e-12, which hides the rounding of decoding and encoding again."""
    return (X.double() * _RESOLUTION).round()


def rounded_keys(X: Tensor) -> Tensor:
    """The `row_keys` of the `rounded` points."""
    return row_keys(rounded(X))


@cache
def _column_keys(width: int, device: torch.device) -> Tensor:
    return scramble(torch.arange(1, width + 1, device=device))


def same_rows(X: Tensor, other: Tensor) -> Tensor:
    """`batch x n x m`: which rows of `batch x n x d` equal which of `batch x m x d`."""
    return row_keys(X).unsqueeze(-1) == row_keys(other).unsqueeze(-2)


def is_among(keys: Tensor, known: Tensor) -> Tensor:
    """Which of `batch x n` keys are in each member's sorted `batch x m` keys."""
    batch = broadcast_shapes(keys.shape[:-1], known.shape[:-1])
    keys, known = (t.expand(*batch, -1).contiguous() for t in (keys, known))
    return torch.searchsorted(known, keys, right=True) > torch.searchsorted(known, keys)


def key_uniforms(keys: Tensor) -> Tensor:
    """A number in (0, 1) for each key: randomness that follows the row, not its position."""
    return ((scramble(keys) & 2**52 - 1).double() + 0.5) / 2**52


def key_signs(keys: Tensor, salts: Tensor) -> Tensor:
    """Random features (`batch x n x k`) whose inner product is 1 for equal keys, else near 0."""
    return (key_uniforms(keys.unsqueeze(-1) ^ salts) - 0.5).sign() / len(salts) ** 0.5


def take_rows(X: Tensor, index: Tensor) -> Tensor:
    """The rows `index` (`batch x k`) of `X` (`batch x n x d`)."""
    return X.gather(-2, index.unsqueeze(-1).expand(*index.shape, X.shape[-1]))


class Merger:
    """Merges the rows that have equal `batch x n` keys.

    Attributes:
        kept: The place of each distinct row, in order of appearance. A batch member with fewer
            distinct rows than another is padded with repeats, whose sums are 0.
        slots: For each row, the place in `kept` of the row that it is merged into.
    """

    def __init__(self, keys: Tensor) -> None:
        ordered, order = keys.sort(stable=True)
        first = order.gather(-1, torch.searchsorted(ordered, keys))
        is_first = first == torch.arange(keys.shape[-1], device=keys.device)
        self.slots = (is_first.cumsum(-1) - 1).gather(-1, first)
        count = int(self.slots.max()) + 1 if keys.numel() else 0
        self.kept = is_first.argsort(descending=True, stable=True)[..., :count]

    def sum(self, values: Tensor) -> Tensor:
        """`batch x n` or `batch x n x k` values, summed over each set of equal rows."""
        if values.dim() == self.slots.dim():
            return values.new_zeros(self.kept.shape).scatter_add_(-1, self.slots, values)
        sums = values.new_zeros(*self.kept.shape, values.shape[-1])
        return sums.scatter_add_(-2, self.slots.unsqueeze(-1).expand_as(values), values)


def merge(X: Tensor, *columns: Tensor) -> tuple[Tensor, ...]:
    """The distinct rows of `X` in order of appearance, and `batch x n` columns summed by row."""
    if X.shape[-2] == 0:
        return X, *columns
    merger = Merger(row_keys(X))
    return take_rows(X, merger.kept), *map(merger.sum, columns)


def indices(mask: Tensor) -> Tensor:
    """The marked rows. A batch member with fewer than another is filled up with unmarked ones."""
    return mask.argsort(descending=True, stable=True)[..., : max(1, int(mask.sum(-1).max()))]


def sample_rows(keys: Tensor, weights: Tensor, count: int) -> Tensor:
    """Indices of `count` rows, drawn by weight. Their `keys` make the draw ignore their order."""
    return (weights / key_uniforms(keys)).topk(min(count, keys.shape[-1])).indices

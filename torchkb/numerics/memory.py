"""How much to work on at once: what a CPU's cache holds, or a share of a GPU's memory."""

from collections.abc import Callable

import torch
from torch import Tensor

_CACHE = 2**17
_ARRAYS = 64  # no computation holds more arrays of a chunk's size at once
_SHARE = 0.5  # of a GPU's memory, for all of those


def chunk_numbers(device: torch.device) -> int:
    """The float64 numbers in one array of a chunk."""
    if device.type != "cuda":
        return _CACHE
    return int(_SHARE * torch.cuda.get_device_properties(device).total_memory / (8 * _ARRAYS))


def rows_per_chunk(width: int, like: Tensor) -> int:
    """How many rows of `width` numbers to work on at once."""
    return max(256, chunk_numbers(like.device) // width)


def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, width: int) -> Tensor:
    """`function` from `batch x n x d` to `batch x n x k`, where it holds `width` numbers a row."""
    chunks = rows.split(rows_per_chunk(width, rows), -2)
    return function(rows) if len(chunks) == 1 else torch.cat([*map(function, chunks)], -2)

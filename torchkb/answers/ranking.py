"""The best few points of a region."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchkb.acquisition.search.choices import Choices, LazyChoices
from torchkb.acquisition.search.region import Region
from torchkb.acquisition.search.restricted import none_of

_CHUNK = 4096
_GAPS = 0.1, 0.03, 0.01, 1e-9  # between the answers in a box: the widest that gives enough


@torch.no_grad()
def ranked(
    score: Callable[[Tensor], Tensor], region: Region, count: int, first: Tensor, tried: Tensor
) -> Tensor:
    """Up to `count` points: those in `first` (`k x d`), then others by falling `score`.

    A finite set is ranked exactly. In a box they are kept apart, or all would be one peak's.
    """

    def best(points: Tensor, most: int) -> Tensor:
        scores = torch.cat([score(chunk) for chunk in points.split(_CHUNK)])
        return points[scores.argsort(descending=True, stable=True)[:most]]

    if isinstance(region, Choices | LazyChoices):
        pool = best(torch.cat([best(block, count) for block in region.blocks()]), count)
        return torch.cat([first, pool[none_of(first)(pool)]])[:count]

    size = max(2048, 4 * count)
    centre = first[0] if len(first) else best(region.spread(size, 0), 1)[0]
    pool = region.cover(centre, tried, size, np.random.default_rng(0))
    pool = torch.cat([first, best(pool, len(pool))])
    for gap in _GAPS:
        picks: list[Tensor] = []
        rest = pool
        while len(rest) and len(picks) < count:
            picks.append(rest[0])
            rest = rest[(rest - rest[0]).norm(dim=-1) >= gap]
        if len(picks) == count:
            break
    return torch.stack(picks)

"""Broadcasting of shapes."""

from collections.abc import Sequence

import numpy as np
import torch


def broadcast_shapes(*shapes: Sequence[int]) -> torch.Size:
    """As torch's, whose first call spends half a second importing SymPy. It raises ValueError."""
    return torch.Size(np.broadcast_shapes(*shapes))

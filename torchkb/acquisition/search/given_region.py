"""A user's `choices` or `bounds` as a region, and the direction that a model was made for."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torchkb.acquisition.search.box import Box
from torchkb.acquisition.search.choices import Choices
from torchkb.models import BernoulliGP
from torchkb.models.data.arguments import as_points
from torchkb.numerics.broadcasting import broadcast_shapes
from torchkb.numerics.checks import require


def as_region(
    model: Any, choices: Any, bounds: Any, tried: Tensor | None, held: Iterable[Tensor] = ()
) -> Box | Choices:
    """Checked, and with the batch dimensions and device of the points `tried` (`batch x n x d`).

    Without those, the device is that of the tensors `held`. Tensors keep their precision, and
    anything else takes the model's.
    """
    if (choices is None) == (bounds is None):
        raise ValueError("Pass either choices or bounds.")
    name, values = ("choices", choices) if bounds is None else ("bounds", bounds)
    values = model.in_order(name, values) if isinstance(model, BernoulliGP) else values
    points = as_points(name, values, tried).detach()
    like = next((t for t in (held if tried is None else [tried]) if t.is_floating_point()), points)
    keeps_dtype = torch.is_tensor(values) and values.is_floating_point()
    points = points.to(like.device, points.dtype if keeps_dtype else like.dtype)
    batch = torch.Size() if tried is None else tried.shape[:-2]
    try:
        shape = broadcast_shapes(batch, points.shape[:-2])
    except ValueError:
        raise ValueError(
            f"{name} has the batch shape {[*points.shape[:-2]]}, but the model has {[*batch]}."
        ) from None
    if bounds is None:
        if points.shape[-2] == 0:
            raise ValueError("choices must hold at least one point.")
        return Choices(points.expand(*shape, -1, -1))
    if points.shape[-2] != 2 or shape != batch:
        raise ValueError(
            "bounds must have shape 2 x d, or batch x 2 x d for a batched model, but has "
            f"{tuple(points.shape)}."
        )
    lower, upper = points.unbind(-2)
    require("bounds.T", points.mT, lower <= upper, "have lower <= upper in each row")
    return Box(points.expand(*shape, -1, -1))


def seeks_highest(model: Any, maximize: bool | None) -> bool:
    """`maximize`, or if that is None, the model's own. A model that has none seeks the highest."""
    if maximize is None:
        return not (isinstance(model, BernoulliGP) and model.maximize is False)
    return maximize


def as_seed(seed: int | None) -> int:
    """`seed`, or if that is None, one from torch's generator."""
    return int(torch.randint(2**31, (), device="cpu")) if seed is None else seed

"""What the built-in policies share: an exploration scale, and checks of their constants."""

from dataclasses import dataclass, fields
from numbers import Real

import torch

from torchkb.numerics.checks import positive, probability


@dataclass(frozen=True, kw_only=True)
class Scaled:
    """`scale` multiplies a policy's level or its sampling variance, so widths grow as √scale."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type not in (float, float | torch.Tensor):
                continue
            if not isinstance(value, Real | torch.Tensor):
                raise TypeError(f"{name} must be a number, got {value!r}")
            for number in torch.as_tensor(value, dtype=torch.float64, device="cpu").flatten():
                if name == "delta":
                    probability(name, float(number), closed=False)
                else:
                    positive(name, float(number), or_zero=field.default == 0)

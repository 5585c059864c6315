"""What all results in one context share, such as a question's difficulty."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchkb.models.data.layout import Category, Input
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import Basis


@dataclass(frozen=True)
class Groups(Effect):
    """A random intercept for each level of each observed category.

    Its size is learned apart from the other effects'. Questions may differ far more than the
    settings do, and then comparisons within a question carry the information.
    """

    size: Hyperprior = LogNormal(1.5, 1.2)

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"groups": replace(self.size, count=len(_observed(inputs)))}

    def build(self, given: Given) -> Basis:
        layout = given.layout
        widths = [layout.inputs[place].width for place in _observed(layout.inputs)]
        is_observed = torch.isin(layout.owners, layout.owners.new_tensor(_observed(layout.inputs)))
        columns = is_observed.nonzero().squeeze(-1)
        owners = columns.new_tensor([i for i, width in enumerate(widths) for _ in range(width)])
        # Two levels share one column, which then carries the variance of their difference.
        shares = layout.lengths.new_tensor([2 if width == 1 else 1 for width in widths])

        def functions(points: Points) -> Tensor:
            return points.derived(layout.centred)[..., columns]

        return Basis(functions, (shares * given["groups"].square())[..., owners], settled=True)


def _observed(inputs: tuple[Input, ...]) -> list[int]:
    return [i for i, one in enumerate(inputs) if isinstance(one, Category) and one.observed]

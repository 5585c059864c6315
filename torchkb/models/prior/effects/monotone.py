"""What an input does whose direction is known."""

from dataclasses import dataclass, replace
from itertools import combinations

import torch
from torch import Tensor

from torchkb.models.data.layout import Input, Number
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Hyperprior, LogNormal
from torchkb.models.prior.terms import Basis

_PIECES = 2, 4, 8, 16, 32  # that a range is cut into, with a ramp on each


@dataclass(frozen=True)
class Monotone(Effect):
    """Rising functions of each input that has a direction, with Gamma-distributed coefficients.

    They are a straight line, ramps over parts of the range, and products with the other inputs,
    which let those change the slope. Each of the three kinds shares out its own Gamma shape. So
    most ramps are near 0 and a few may be large, as in a curve with plateaus and steps.

    Attributes:
        rise: The Gamma's scale for the line and the products, and `steps` that for the ramps. Each
            input has its own.
    """

    rise: Hyperprior = LogNormal(6.0, 0.4)
    steps: Hyperprior = LogNormal(1.0, 1.2)
    line: float = 2.0
    ramps: float = 0.7
    products: float = 0.5
    covariate = "predicted"  # 1 in a prediction, and 0 in the rows: see `nonnegative.py`

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        count = sum(map(has_direction, inputs))
        return {"rise": replace(self.rise, count=count), "steps": replace(self.steps, count=count)}

    def build(self, given: Given) -> Basis:
        layout, like = given.layout, given["rise"]
        columns = layout.coordinates
        directed = {i: one for i, one in enumerate(columns) if has_direction(one)}
        directions = like.new_tensor([getattr(one, "direction", 0) for one in directed.values()])
        others = [i for i in range(len(columns)) if i not in directed]
        # Where one of many levels is not chosen another is, so those need no complement.
        two_ended = [i for i in others if columns[i].width == 1]
        pairs = [*combinations(range(len(directed)), 2)]
        first, second = ([pair[side] for pair in pairs] for side in (0, 1))
        pieces = like.new_tensor([count for count in _PIECES for _ in range(count)])
        places = like.new_tensor([place for count in _PIECES for place in range(count)])

        def functions(points: Points) -> Tensor:
            unit = points.derived(layout.without_window.inside)
            x = directions * (unit[..., [*directed]] - 0.5)
            ramps = ((x.unsqueeze(-1) + 0.5) * pieces - places).clamp(0, 1) - 0.5
            weights = torch.cat([unit[..., others], 1 - unit[..., two_ended]], -1)
            steepened = x.unsqueeze(-1) * weights.unsqueeze(-2)
            # With the signs + and −, these two rise with each of a pair of such inputs.
            mean, product = (x[..., first] + x[..., second]) / 2, x[..., first] * x[..., second]
            parts = x, ramps.flatten(-2), steepened.flatten(-2), mean + product, mean - product
            return torch.cat(parts, -1)

        products = len(others) + len(two_ended)
        each = self.products / max(1, products + 2 * (len(directed) - 1))
        together = (like[..., first] * like[..., second]).sqrt()
        steps = given["steps"].repeat_interleave(len(pieces), -1)
        scales = like, steps, like.repeat_interleave(products, -1)
        shapes = (
            like.new_full([len(directed)], self.line),
            (self.ramps / len(_PIECES) / pieces).repeat(len(directed)),
            like.new_full([products * len(directed) + 2 * len(pairs)], each),
        )
        return Basis.gamma(
            functions, torch.cat(shapes), torch.cat([*scales, together, together], -1)
        )

    def in_a_prediction(self, observed: Tensor) -> Tensor:
        return observed.new_ones(*observed.shape[:-1], 1)


def has_direction(one: Input) -> bool:
    return isinstance(one, Number) and one.direction != 0

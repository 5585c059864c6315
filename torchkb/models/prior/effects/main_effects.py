"""What each input does by itself."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchkb.models.data.layout import Input, Layout
from torchkb.models.data.points import Points
from torchkb.models.prior.effect import Effect, Given
from torchkb.models.prior.hyperpriors import Gamma, Hyperprior
from torchkb.models.prior.terms import Basis

#: The size of all main effects and pairs together.
AMPLITUDE = Gamma(2.3, 0.6)
#: Standard deviations, in units of an input's amplitude.
_CURVATURE_DEVIATION, _DOME_DEVIATION = 1.0, 0.7
WAVES = {3: 0.15, 4: 0.09}  # each cosine's deviation, by its number of half periods in a range


@dataclass(frozen=True)
class MainEffects(Effect):
    """A slope in every column, and a parabola and two cosines in every number.

    The parabolas have a mean, the dome: people draw a range around settings that they believe in.
    One further coefficient scales the whole dome, so that the data can cancel it at once.

    Attributes:
        slope: In units of the amplitude. A slope of 8 moves an input's peak by its whole range.
        irregularity: Scales how far each input's curve may depart from the dome.
    """

    amplitude: Hyperprior = AMPLITUDE
    slope: Hyperprior = Gamma(5.2, 0.4, in_log_odds=False)
    irregularity: float = 1.0

    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        return {"amplitude": self.amplitude, "slope": self.slope}

    def build(self, given: Given) -> Basis:
        layout = given.layout
        variances = given["amplitude"].square() * given.shares * layout.main_lengths
        of_numbers = variances[..., layout.numbers]
        own = self.irregularity**2 * of_numbers
        return main_effects(
            layout,
            dome=layout.domes * (of_numbers + 1e-300).sqrt(),  # √ has no gradient at 0.
            slopes=given["slope"].square() * variances,
            curvatures=_CURVATURE_DEVIATION**2 * own,
            waves=own,
        )


def main_effects(
    layout: Layout, dome: Tensor, slopes: Tensor, curvatures: Tensor, waves: Tensor
) -> Basis:
    """From the parabolas' mean coefficients and three sets of variances, all `batch x 1 x k`."""

    def mean(points: Points) -> Tensor:
        return points.derived(layout.parabolas) @ dome.mT

    def functions(points: Points) -> Tensor:
        shared = points.derived(mean)
        parts = [points.derived(layout.centred), points.derived(layout.parabolas)]
        parts += [layout.cosines(points, half_periods) for half_periods in WAVES]
        return torch.cat([*(part.expand(*shared.shape[:-1], -1) for part in parts), shared], -1)

    variances = [slopes, curvatures, *(size**2 * waves for size in WAVES.values())]
    variances.append(torch.full_like(slopes[..., :1], _DOME_DEVIATION**2))
    return Basis(functions, torch.cat(variances, -1), lambda points: points.derived(mean)[..., 0])

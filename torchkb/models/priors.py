"""What the default prior believes, and what it is told about the inputs.

Variances and amplitudes are on the logit scale, and lengths in the unit cube.
"""

from typing import NamedTuple

from torch import Tensor

from torchkb.models.doubt import LogNormal

_ROWS_TO_TELL = 8  # that a column holds only 0s and 1s by design, and not by chance


class Hyperpriors(NamedTuple):
    """The default prior's. `surface.py` has the formula."""

    # Much narrower cannot reach rare rates; much wider makes the Gaussian q fit 0 of 40 badly.
    constant: LogNormal = LogNormal(9.0, 0.5)
    amplitude: LogNormal = LogNormal(1.8, 1.0)  # wide, since effects may be tiny
    tilt: LogNormal = LogNormal(2.8, 0.7)  # a tilt of 8 moves an input's peak by the whole box
    pairs: LogNormal = LogNormal(1.1, 0.7)
    roughness: LogNormal = LogNormal(2.0, 1.5)  # the Matérn's variance
    # Any input may prove irrelevant, but not all at once: a surface believed flat is not explored.
    lengthscale: LogNormal = LogNormal(0.22, 0.25)  # it grows with √d, as distances in the cube do
    relevance: LogNormal = LogNormal(1.0, 1.0)
    point_effect: LogNormal = LogNormal(0.012, 1.8)
    disturbance: LogNormal = LogNormal(0.01, 2.0)  # the variance of each, see `disturbances.py`
    irregularity: float = 1.0  # scales how far each input's effect may depart from the dome
    focus: float = 0.6


#: A table's rows were not drawn around a peak, and a narrow one may lie anywhere among them.
IN_A_TABLE = Hyperpriors(
    amplitude=LogNormal(1.5, 0.7),
    tilt=LogNormal(2.5, 0.6),
    pairs=LogNormal(0.5, 0.7),
    roughness=LogNormal(3.0, 1.1),
    lengthscale=LogNormal(0.16, 0.2),
    relevance=LogNormal(1.0, 0.9),
    focus=0.0,
)
#: A start is usually near its peak, where a surface is close to a bowl and the gains are small.
#: Under the usual prior they would drown in the Matérn's bumps.
NEAR_A_START = Hyperpriors(
    tilt=LogNormal(0.8, 0.9),
    pairs=LogNormal(0.3, 0.7),
    roughness=LogNormal(0.02, 2.0),
    relevance=LogNormal(1.0, 0.5),
    irregularity=0.35,
    focus=0.0,
)


class Layout(NamedTuple):
    """What the columns of the unit cube stand for.

    Attributes:
        ordered: For each column, whether it is a number, and not a level of a choice.
        inputs: How many inputs there are, since a choice has a column for each level.
        domes: For each column, how strongly the peak is expected inside its range: 1 for a range
            that was drawn around it, 0 for no expectation, and −1 for a trough.
        start: A point that is believed to be near the peak. The default is the cube's centre.
        finite: Whether the points are the rows of a table, each with an effect of its own.
        rows: How many points there are, if they could all be tried.
    """

    ordered: tuple[bool, ...]
    inputs: float
    domes: tuple[float, ...]
    start: tuple[float, ...] | None = None
    finite: bool = False
    rows: int | None = None

    @classmethod
    def guessed(cls, X: Tensor, dome: float) -> "Layout":
        """For `batch x n x d` points, whose columns of 0s and 1s are taken for levels."""
        rows = X.flatten(end_dim=-2)
        levels = ((rows == 0) | (rows == 1)).all(0) & (X.shape[-2] >= _ROWS_TO_TELL)
        inputs = float((~levels).sum() + rows[:, levels].mean(0).sum())
        return cls(tuple((~levels).tolist()), max(1, inputs), (dome,) * X.shape[-1])

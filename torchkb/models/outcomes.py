"""The kinds of outcome that a trial may have."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from torchkb.models.effects.groups import Groups
from torchkb.models.effects.intercept import Intercept
from torchkb.models.effects.rows import RowEffect
from torchkb.models.effects.sides import SideEffect
from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.likelihoods.bounded import BoundedBinomial
from torchkb.models.specification import Specification
from torchkb.numerics.checks import is_number, plain, probability


class Outcome(ABC):
    """A frozen dataclass, which a study's file stores under its `kind`."""

    kind: ClassVar[str]

    @abstractmethod
    def declare(self, specification: Specification, maximize: bool = True) -> Specification:
        """The model for it. Unless `maximize`, that is a model of the failure rate."""


@dataclass(frozen=True, kw_only=True)
class YesNo(Outcome):
    """A yes or no whose rate lies between a known `floor` and `ceiling`.

    The floor is the chance of success by guessing: ½ in a forced choice between two. The ceiling
    is 1 less the chance of a lapse.

    Example:
        >>> YesNo(floor=0.5, ceiling=0.98)
        YesNo(floor=0.5, ceiling=0.98)
    """

    floor: float = 0.0
    ceiling: float = 1.0
    kind = "yes_no"

    def __post_init__(self) -> None:
        for name in ("floor", "ceiling"):
            object.__setattr__(self, name, probability(name, getattr(self, name)))
        if self.floor >= self.ceiling:
            raise ValueError(f"floor must be below ceiling, not {self.floor} and {self.ceiling}.")

    def declare(self, specification: Specification, maximize: bool = True) -> Specification:
        if self == YesNo():
            return specification
        unbounded = specification.likelihood
        assert isinstance(unbounded, Binomial)
        ends = (self.floor, self.ceiling) if maximize else (1 - self.ceiling, 1 - self.floor)
        bounded = BoundedBinomial(**asdict(unbounded), floor=ends[0], ceiling=ends[1])
        return replace(specification, likelihood=bounded)

    def check_target(self, target: float) -> None:
        """Refuse a threshold's target that the rate cannot cross."""
        if not self.floor < target < self.ceiling:
            raise ValueError(
                f"The rate lies between the floor {self.floor:g} and the ceiling "
                f"{self.ceiling:g}, so it never crosses the target {target:g}."
            )


@dataclass(frozen=True, kw_only=True)
class Measured(Outcome):
    """An outcome that is a number, and a success if that is `at_least` or `at_most` a threshold.

    Every rate is still the chance of success. The values add what they say about that chance,
    which is most where nearly all trials fail or nearly all succeed. Only their order is used, so
    their units and outliers do not matter. An infinite value is a sure success or failure.

    Example:
        >>> Measured(at_most=0.5).succeeds(0.2)
        True
    """

    at_least: float | None = None
    at_most: float | None = None
    kind = "measured"

    def __post_init__(self) -> None:
        given = {name: plain(value) for name, value in vars(self).items() if value is not None}
        if len(given) != 1:
            raise ValueError("Measured takes one threshold: at_least= or at_most=.")
        ((name, threshold),) = given.items()
        if not is_number(threshold):
            raise ValueError(f"{name} must be a finite number, not {threshold!r}.")
        object.__setattr__(self, name, float(threshold))

    def __repr__(self) -> str:
        name = "at_most" if self.at_least is None else "at_least"
        return f"Measured({name}={getattr(self, name)!r})"

    def declare(self, specification: Specification, maximize: bool = True) -> Specification:
        return specification.with_cuts()

    def margins(self, values: Any) -> Any:
        """How far a number, or each of a tensor, is on the side of success."""
        return self.at_most - values if self.at_least is None else values - self.at_least

    def succeeds(self, values: Any) -> Any:
        """Whether a number, or each of a tensor, is a success."""
        return self.margins(values) >= 0


@dataclass(frozen=True)
class Duel(Outcome):
    """One setting plays another, and a success is a win for the first.

    Each setting has a strength, and the log odds of a win are the difference (Bradley and Terry
    1952). So neither side has an advantage: in a game with a first move, take turns.
    """

    kind = "duel"

    def declare(self, specification: Specification, maximize: bool = True) -> Specification:
        # Whatever both sides share cancels. A floor would depend on which is first.
        likelihood = specification.likelihood
        assert isinstance(likelihood, Binomial)
        sides = SideEffect(is_finite=specification.effect(RowEffect) is not None)
        return replace(
            specification.without(Intercept, Groups).with_effects(sides),
            likelihood=replace(likelihood, saturates=False),
        )


KINDS: dict[str, type[Outcome]] = {outcome.kind: outcome for outcome in (YesNo, Measured, Duel)}


def check_outcome(outcome: Any, fractional: bool | None) -> Outcome:
    """`outcome`, where None is a plain yes or no. It refuses one that cannot be `fractional`."""
    if not isinstance(outcome, Outcome | None):
        raise TypeError(f"outcome must be a Measured, a YesNo or a Duel, not {outcome!r}.")
    if isinstance(outcome, Measured) and fractional:
        raise ValueError("A Measured trial succeeds or fails whole: leave out fractional=True.")
    return outcome or YesNo()

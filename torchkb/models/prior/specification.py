"""A model as a declared value, and the default one. docs/model.md writes it out."""

from dataclasses import dataclass, replace
from typing import TypeVar

from torchkb.models.data.layout import Category, Input, Number
from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.likelihoods.likelihood import Likelihood
from torchkb.models.prior.effect import Effect
from torchkb.models.prior.effects.cut_effect import CutEffect
from torchkb.models.prior.effects.groups import Groups
from torchkb.models.prior.effects.intercept import Intercept
from torchkb.models.prior.effects.loading import CutLoading
from torchkb.models.prior.effects.main_effects import MainEffects
from torchkb.models.prior.effects.matern import Matern
from torchkb.models.prior.effects.monotone import Monotone, has_direction
from torchkb.models.prior.effects.pairs import Pairs
from torchkb.models.prior.effects.rows import RowEffect
from torchkb.models.prior.effects.runs import RunEffect
from torchkb.models.prior.hyperpriors import Gamma, Hyperprior, LogNormal
from torchkb.numerics.caching import cached_property

Kind = TypeVar("Kind", bound=Effect)

#: A table's rows were not drawn around a peak, and a narrow one may lie anywhere among them. So the
#: Matérn is larger and rougher there, and the polynomial effects are smaller.
IN_A_FINITE_SET = (
    MainEffects(Gamma(1.7, 0.6), slope=Gamma(4.0, 0.4, in_log_odds=False)),
    Pairs(Gamma(1.7, 0.6), size=Gamma(1.3, 0.6, in_log_odds=False)),
    Matern(Gamma(2.2, 0.55), lengthscale=LogNormal(0.16, 0.2, in_log_odds=False), taper=0.0),
)
WINDOW_ODDS = 0.4


@dataclass(frozen=True)
class Specification:
    """The latent is the sum of `effects` of the `inputs`, and is seen through a `likelihood`.

    Attributes:
        relevance: The hyperprior of each input's relevance, which scales all of its effects.
        scale_spread: The standard deviation of the logarithm of the whole prior's variance.
        window_odds: The prior odds that the effects are scaled to a window around the leader.
        rival: If the results are duels, the chosen columns of the setting that a prediction plays.
    """

    inputs: tuple[Input, ...]
    effects: tuple[Effect, ...]
    likelihood: Likelihood
    relevance: Hyperprior = LogNormal(1.0, 0.6, in_log_odds=False)
    scale_spread: float = 0.0
    window_odds: float = 0.0
    rival: tuple[float, ...] | None = None

    @cached_property
    def hyperpriors(self) -> dict[str, Hyperprior]:
        """The hyperprior of every hyperparameter, by name."""
        named = {"relevance": replace(self.relevance, count=len(self.inputs))}
        for effect in self.effects:
            for name, prior in effect.hyperpriors(self.inputs).items():
                if named.setdefault(name, prior) != prior:
                    raise ValueError(f"Two effects give {name!r} different hyperpriors.")
        return named

    def effect(self, kind: type[Kind]) -> Kind | None:
        """Its effect of that kind, if it has one."""
        return next((effect for effect in self.effects if isinstance(effect, kind)), None)

    def with_effects(self, *effects: Effect) -> "Specification":
        """With these effects, each in place of any of its kind."""
        by_kind = {type(effect): effect for effect in (*self.effects, *effects)}
        return replace(self, effects=tuple(by_kind.values()))

    def with_cuts(self) -> "Specification":
        """With the effects that model a measured outcome's values."""
        main, matern = self.effect(MainEffects), self.effect(Matern)
        cuts = CutEffect((main or MainEffects(), matern or Matern()))
        return self.with_effects(cuts, CutLoading())

    def with_directions(self, maximize: bool) -> "Specification":
        """Monotone in each input that has a direction. The directions reverse unless `maximize`.

        Whatever could move a prediction against a direction is left out.
        """
        if not any(map(has_direction, self.inputs)):
            return self
        inputs = tuple(
            replace(one, direction=-one.direction) if isinstance(one, Number) else one
            for one in self.inputs
        )
        monotone = self.without(RowEffect).with_effects(Monotone())
        inputs = self.inputs if maximize else inputs
        return replace(monotone, inputs=inputs, scale_spread=0.0)

    def without_directions(self) -> "Specification":
        """As if no input's direction were known."""
        inputs = (
            replace(one, direction=0) if isinstance(one, Number) else one for one in self.inputs
        )
        return replace(self.without(Monotone), inputs=tuple(inputs))

    def without(self, *kinds: type[Effect]) -> "Specification":
        """Without the effects of these kinds."""
        return replace(self, effects=tuple(e for e in self.effects if not isinstance(e, kinds)))


def default_specification(
    inputs: tuple[Input, ...], finite: bool = False, link: str = "logit", fractional: bool = False
) -> Specification:
    """The model under every entry point. `finite` is whether the settings could be listed."""
    effects: list[Effect] = [Intercept(), MainEffects(), Pairs(), Matern(), RunEffect()]
    if finite:
        effects = [Intercept(), *IN_A_FINITE_SET, RunEffect(), RowEffect()]
    if any(isinstance(one, Category) and one.observed for one in inputs):
        effects.append(Groups())
    likelihood = Binomial(link, fractional, saturates=True)
    has_peak = not finite and any(isinstance(one, Number) and one.dome for one in inputs)
    return Specification(
        inputs,
        tuple(effects),
        likelihood,
        scale_spread=1.4,
        window_odds=WINDOW_ODDS * has_peak,
    )

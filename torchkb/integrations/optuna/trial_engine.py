"""An engine that follows the trials of an Optuna study."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from torchkb.domains import Choice, Parameter, Setting, Space
from torchkb.engine import Engine, Result
from torchkb.engine.policy import strategies
from torchkb.integrations.optuna.axes import Axis

PLAN = "torchkb:plan"  # the system attribute that holds all that was suggested for a trial
CONSTRAINTS = "constraints"  # and the one in which Optuna keeps the values of a `constraints_func`


@dataclass(frozen=True)
class ValueReader:
    """How a trial's value is read: as the share of so many `trials`."""

    trials: int
    fractional: bool

    def successes(self, trial: FrozenTrial) -> float | None:
        """None unless the trial is complete and feasible, with a value that can be read."""
        if trial.state != TrialState.COMPLETE or is_error(trial):
            return None
        count = trial.values[0] * self.trials
        if not 0 <= count <= self.trials:
            return None
        if self.fractional:
            return count
        return round(count) if abs(count - round(count)) <= 1e-6 * self.trials else None

    def warn_of_unread(self, trials: Sequence[FrozenTrial]) -> None:
        """Name the first of the complete trials that are left out for their value."""
        done = [t for t in trials if t.state == TrialState.COMPLETE and not is_error(t)]
        if unread := [t for t in done if self.successes(t) is None]:
            wanted = f"a share of {self.trials} yes/no trial(s)"
            advice = "Return 0 or 1, or pass trials= or fractional=True."
            if self.fractional:
                wanted, advice = "between 0 and 1", "Scale the score."
            others = f", as are {len(unread) - 1} more" if len(unread) > 1 else ""
            warnings.warn(
                f"Trial {unread[0].number} has the value {unread[0].value}, which is not {wanted}. "
                f"It is left out{others}. {advice}",
                stacklevel=2,
            )


def is_error(trial: FrozenTrial) -> bool:
    """Whether it failed, was pruned or broke a constraint."""
    if trial.state == TrialState.COMPLETE:
        named = getattr(trial, "constraints", {}).values()  # Optuna 4 has only the list.
        return any(value > 0 for value in (*named, *(trial.system_attrs.get(CONSTRAINTS) or ())))
    return trial.state.is_finished()


@dataclass
class TrialEngine:
    """`engine` knows the finished trials in `seen`, which has a stamp for each one's number."""

    axes: dict[str, Axis]
    outcomes: ValueReader
    engine: Engine
    seen: dict[int, Any] = field(default_factory=dict)
    errors: dict[int, Setting] = field(default_factory=dict)

    @classmethod
    def new(
        cls, axes: dict[str, Axis], outcomes: ValueReader, maximize: bool, seed: int
    ) -> "TrialEngine":
        """With no trials. A space of constants gets one parameter, which has one value."""
        parameters = {name: axis.parameter for name, axis in axes.items()} or {"": Choice([0])}
        space = Space(parameters, {name: axis.limit for name, axis in axes.items()})
        engine = Engine.new(space, strategies.named("klucb"), maximize=maximize, seed=seed)
        return cls(axes, outcomes, engine)

    def follows(self, trials: Sequence[FrozenTrial]) -> bool:
        """Whether these go on from the trials that it has seen. A study's name does not tell."""
        return sum(self.seen.get(t.number) == _stamp(t) for t in trials) == len(self.seen)

    def read(self, trials: Sequence[FrozenTrial]) -> None:
        """Take in those that have finished since."""
        fresh = [t for t in trials if t.state.is_finished() and t.number not in self.seen]
        self.outcomes.warn_of_unread(fresh)
        told, count = len(self.seen), self.outcomes.trials
        # A trial's number is its time, so that drift is seen however the trials are read.
        results = [
            Result(self.setting(t), successes, count, told, t.number, asked=PLAN in t.system_attrs)
            for t in fresh
            if (successes := self.outcomes.successes(t)) is not None
        ]
        self.engine = self.engine.observe(results)
        if errors := {t.number: self.setting(t) for t in fresh if is_error(t) and t.params}:
            self.errors = dict(sorted((self.errors | errors).items()))
            self.engine = self.engine.with_errors([*self.errors.values()])
        self.seen.update((t.number, _stamp(t)) for t in fresh)

    def suggest(
        self, trials: Sequence[FrozenTrial], trial: FrozenTrial, fixed: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A number on each active axis, given `fixed` and what `trial` has or was enqueued with."""
        running = [t for t in trials if t.state == TrialState.RUNNING and t.number != trial.number]
        planned = [t for t in running if t.params or PLAN in t.system_attrs]
        pending = [(self.setting(t), self.outcomes.trials) for t in planned]
        given = {**fixed, **trial.system_attrs.get("fixed_params", {})}
        self.engine = self.engine.advance()
        engine = self.holding(self.numbers(given) | self._taken(trial))
        return engine.propose(1, self.outcomes.trials, pending, trial.number)[0].params

    def numbers(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The model's numbers for those of some values that it can place."""
        return {
            name: axis.inward(value, axis.distribution)
            for name, value in params.items()
            if (axis := self.axes.get(name)) and not axis.dependent and _is_of(value, axis)
        }

    def holding(self, numbers: Mapping[str, Any]) -> Engine:
        """The engine, with these axes held wherever they are active, even outside their ranges."""
        if not numbers:
            return self.engine
        limits = {name: axis.limit for name, axis in self.axes.items()}
        held = {name: Choice([number]) for name, number in numbers.items()}
        space = Space(self.engine.domain.parameters, limits | held)
        return replace(self.engine, eligible=replace(self.engine.eligible, domain=space))

    def setting(self, trial: FrozenTrial) -> Setting:
        """A trial's point, without the parameters that are inactive there.

        It may lack an active one too: it ended early, or no condition explains that. Then the value
        made no difference, and the suggested one is taken. Otherwise that would stay untried, and
        be suggested for ever.
        """
        known, space = self.planned(trial) | self._taken(trial), self.engine.domain
        assert isinstance(space, Space)
        if len(known) == len(space.names) and not space.conditions.parents:
            return Setting(known)
        params: dict[str, Any] = {}
        random = np.random.default_rng(trial.number)
        for name in space.conditions.order:
            if space.conditions.holds(name, params):
                p = space.limits[name]
                params[name] = known[name] if name in known else _drawn(p, random)
        return Setting({name: params[name] for name in space.names if name in params})

    def plan(self, numbers: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Suggested numbers as JSON, in terms that outlast a change of range."""
        plan = {}
        for name in filter(numbers.__contains__, self.axes):
            axis, number, d = self.axes[name], numbers[name], self.axes[name].distribution
            kept = number if axis.dependent else d.to_internal_repr(axis.outward(number, d))
            plan[name] = [axis.dependent, kept]
        return plan

    def planned(self, trial: FrozenTrial) -> dict[str, Any]:
        """The inverse of `plan`, for the axes that are still of the same sort."""
        numbers = {}
        for name, (dependent, kept) in trial.system_attrs.get(PLAN, {}).items():
            if (axis := self.axes.get(name)) and axis.dependent == dependent:
                d = axis.distribution
                numbers[name] = kept if dependent else axis.inward(d.to_external_repr(kept), d)
        return numbers

    def _taken(self, trial: FrozenTrial) -> dict[str, Any]:
        return {
            name: axis.inward(trial.params[name], d)
            for name, d in trial.distributions.items()
            if (axis := self.axes.get(name)) and axis.fits(d)
        }


def _drawn(parameter: Parameter, random: np.random.Generator) -> Any:
    return parameter.decode(random.random((1, parameter.width))).tolist()[0]


def _is_of(value: Any, axis: Axis) -> bool:
    try:
        axis.distribution.to_internal_repr(value)
    except ValueError:  # Optuna says so when the objective asks for it.
        return False
    return True


def _stamp(trial: FrozenTrial) -> Any:
    return trial.datetime_start, trial.datetime_complete, trial.values

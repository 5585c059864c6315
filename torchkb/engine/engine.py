"""A strategy at work on a domain."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchkb.acquisition.box import Box
from torchkb.acquisition.derived import Distinct, Exhausted, Held
from torchkb.acquisition.region import EmptyRegion, Predicate, Region
from torchkb.domains import Domain, EligibleSet, Inputs, Linear, Setting, Space
from torchkb.domains.eligible import Allowed
from torchkb.engine import model_choice
from torchkb.engine.declaration import count_settings, declare, is_discrete
from torchkb.engine.duels import propose_duels
from torchkb.engine.feasibility import Feasibility
from torchkb.engine.opening import has_no_lead, in_opening, opening
from torchkb.engine.probe import may_probe, probe
from torchkb.engine.results import Results
from torchkb.engine.scope import EVERYTHING, Scope
from torchkb.engine.settings import Settings
from torchkb.engine.start import start_is_due
from torchkb.engine.strategy import Request, Strategy
from torchkb.engine.tracker import Tracker
from torchkb.models.data import merge
from torchkb.models.effects.monotone import Monotone
from torchkb.models.outcomes import Duel, Measured, Outcome, YesNo
from torchkb.models.shapes import Shapes
from torchkb.numerics.caching import cached_property

_PROBES = 256  # points that one is chosen from
_CONTEXTS = 16  # that stand for all, where the feasibility model is read on average


class Result(NamedTuple):
    """Counts at a setting, which the search may have `asked` for. See `Results` for the rest."""

    setting: Setting
    successes: float
    trials: int
    told: int
    batch: int
    values: tuple[float, ...] = ()
    asked: bool = True


@dataclass(frozen=True)
class Engine:
    """A value: `observe` and `advance` return new engines, and the other methods only read.

    It speaks in the user's settings and rates. Its tracker has the unit cube, and the rate of the
    wanted outcome: when minimising, the model fits the failure rate.
    """

    inputs: Inputs
    eligible: EligibleSet
    strategy: Strategy
    maximize: bool
    seed: int
    tracker: Tracker
    feasibility: Feasibility
    outcome: Outcome
    played: tuple[Setting, ...] = ()  # the settings of `tracker.results.played`, as they were told
    asked: int = 0  # how many of the results the search chose

    @classmethod
    def new(
        cls,
        domain: Domain,
        strategy: Strategy,
        *,
        maximize: bool = True,
        seed: int = 0,
        start: Setting | None = None,
        device: torch.device | str = "cpu",
        settings: Settings | None = None,
        context: Space | None = None,
        constraints: Sequence[Linear] = (),
        allowed: Allowed | None = None,
        outcome: Outcome | None = None,
    ) -> "Engine":
        """With no results."""
        inputs, settings = Inputs(domain, context), settings or Settings()
        settings = settings if strategy.lowers_threshold else replace(settings, enough_successes=0)
        like = torch.empty(0, inputs.width, dtype=torch.float64, device=device)
        outcome = outcome or YesNo()
        specification = declare(inputs, start, strategy.seeks_peak).with_directions(maximize)
        specification = outcome.declare(specification, maximize)
        eligible = EligibleSet(domain, like.device, constraints, allowed, start)
        if isinstance(outcome, Duel):
            rival = eligible.encode([start]) if start else domain.region(like.device).spread(1, 0)
            specification = replace(specification, rival=tuple(rival[0].tolist()))
            settings = replace(settings, in_time=False)  # A shift of both sides cancels.
        tracker = Tracker.new(settings, specification, like)
        feasibility = Feasibility(specification.inputs, is_discrete(domain), like, like)
        strategy = strategy.on(domain, maximize)
        return cls(inputs, eligible, strategy, maximize, seed, tracker, feasibility, outcome)

    @property
    def domain(self) -> Domain:
        return self.inputs.domain

    @property
    def start(self) -> Setting | None:
        return self.eligible.start

    @property
    def has_duels(self) -> bool:
        return isinstance(self.outcome, Duel)

    @property
    def trials(self) -> int:
        """The trials that have been observed."""
        return int(self.tracker.results.trials.sum())

    @cached_property
    def shapes(self) -> Shapes:
        """The priors that statements average over."""
        tracker = self.tracker
        # A search follows a peak that creeps, and then no test can tell that from a steady one.
        if tracker.settings.in_time and 2 * self.asked > len(tracker.results):
            return model_choice.with_creep(tracker.fitted, tracker.results)
        return tracker.fitted.shapes()

    def observe(self, results: Sequence[Result]) -> "Engine":
        """This engine with later results, which come in the order told."""
        if not results:
            return self
        X = self.encode([result.setting for result in results])
        successes, trials, told, batches = X.new_tensor([result[1:5] for result in results]).T
        wanted = successes if self.maximize else trials - successes
        fresh = Results(X, wanted, trials, told.long(), batches.long(), self._margins(results, X))
        rivals = self._rivals([result.setting for result in results])
        tracker = self.tracker.observe(replace(fresh, against=rivals))
        feasibility = replace(self.feasibility, results=tracker.results.played)
        played = tuple(side for result in results for side in result.setting.sides)
        asked = self.asked + sum(result.asked for result in results)
        return replace(
            self, tracker=tracker, feasibility=feasibility, played=self.played + played, asked=asked
        )

    def with_errors(self, settings: Sequence[Setting]) -> "Engine":
        """This engine, where these are all the calls that gave no result, in the order asked."""
        errors = self.encode([side for setting in settings for side in setting.sides])
        return replace(self, feasibility=replace(self.feasibility, errors=errors))

    def advance(self) -> "Engine":
        """This engine, fitted and ready to `propose`."""
        self.feasibility.fit()
        return replace(self, tracker=self.tracker.advance(self.strategy.may_lag))

    def propose(
        self,
        q: int,
        trials: int,
        pending: Sequence[tuple[Setting, int]],
        number: int,
        scope: Scope = EVERYTHING,
    ) -> list[Setting]:
        """`q` settings for `trials` trials each, given `pending` settings and their trials.

        `number` counts the settings before these. It fits nothing: results that came after the
        last `advance` count as pending.
        """
        eligible, work = self.eligible_in(scope), (q, trials, pending, number, scope)
        region, start = self.region(scope)
        points = self._duels if self.has_duels else self._points
        try:
            X = points(region, start, *work)
        except Exhausted:  # Where nothing may repeat, a risky setting is better than none.
            X = points(eligible.region, eligible.legal_start, *work)
        chosen = eligible.decode(X[:, : self.domain.width])
        rivals = eligible.decode(X[:, self.inputs.width :]) if self.has_duels else [None] * q
        pairs = zip(chosen, rivals, strict=True)
        return [setting._replace(context=scope.context, against=rival) for setting, rival in pairs]

    def eligible_in(self, scope: Scope) -> EligibleSet:
        """What one question may choose."""
        return self.eligible.narrowed(scope.fixed, scope.among)

    def region(self, scope: Scope, for_answers: bool = False) -> tuple[Region, Tensor | None]:
        """The eligible region and its start, less what is not `safe`."""
        eligible = self.eligible_in(scope)
        region, start = eligible.region, eligible.legal_start
        if (allows := self.safe(scope, for_answers)) is None:
            return region, start
        return region.where(allows), start if start is not None and allows(start[None]) else None

    def safe(self, scope: Scope, for_answers: bool) -> Predicate | None:
        """Where errors do not gather. None if that is everywhere."""
        feasibility = self.feasibility
        if not len(feasibility.errors):
            return None
        told = torch.cat([feasibility.errors, feasibility.results])[:, self.domain.width :]
        contexts = told[:: -(-len(told) // _CONTEXTS)].cpu().numpy()
        if self.inputs.context:
            contexts = np.unique(self.inputs.in_context(contexts, scope.context), axis=0)
        rule = feasibility.for_answers if for_answers else feasibility.for_trials
        region = self.eligible_in(scope).region
        return rule(region, told.new_tensor(contexts if self.inputs.context else contexts[:1]))

    def encode(self, settings: Sequence[Setting]) -> Tensor:
        """`n x d` points for the model, of settings with whole contexts."""
        return self.tracker.results.X.new_tensor(self.inputs.encode(settings))

    def values(self, point: Tensor) -> dict[str, Any]:
        """The setting and context of one of the model's points (`d`), by name."""
        return self.inputs.decode(point.unsqueeze(0).cpu().numpy())[0]

    def require_results(self, purpose: str) -> None:
        """Refuse a question that only results can answer."""
        if not len(self.tracker.results):
            raise ValueError(f"There is nothing to {purpose} yet: tell a result first.")

    def _margins(self, results: Sequence[Result], like: Tensor) -> tuple[Tensor, ...]:
        """Of each result's values, on the side of the wanted outcome."""
        if not isinstance(self.outcome, Measured):
            return ()
        values = like.new_tensor([value for result in results for value in result.values])
        margins = self.outcome.margins(values)
        if not self.maximize:  # A value at the threshold succeeds, so its margin must be below 0.
            margins = (-margins).where(margins != 0, -torch.finfo(margins.dtype).tiny)
        return margins.split([len(result.values) for result in results])

    def _rivals(self, settings: Sequence[Setting]) -> Tensor | None:
        """`n x k`: the chosen columns of what each one plays against."""
        rivals = [setting.against for setting in settings if setting.against]
        return self.eligible.encode(rivals) if self.has_duels else None

    def _duels(
        self,
        region: Region,
        start: Tensor | None,
        q: int,
        trials: int,
        pending: Sequence[tuple[Setting, int]],
        number: int,
        scope: Scope,
    ) -> Tensor:
        """As `_points`, with each one's rival in further columns."""
        if len(merge(region.spread(16, 0))[0]) < 2:
            raise EmptyRegion("A duel needs two settings, and only one may be chosen.")
        settings, ready = [setting for setting, _ in pending], self.tracker.ready(False)
        late, X = self.tracker.results[ready.anchor.known :], self.encode(settings)
        pairs = (late.X, late.against), (X, self._rivals(settings))
        waiting = torch.cat([torch.cat([a, b], -1) for a, b in pairs if b is not None])
        counts = torch.cat([late.trials, X.new_tensor([count for _, count in pending])])
        request = self._request(q, trials, waiting, counts, number)
        taken = None if scope.repeat else torch.cat([self.tracker.results.played, X])

        def duels(region: Region) -> Tensor:
            region = self._askable(region, replace(scope, repeat=True), X)
            return propose_duels(self.strategy, ready, region, request, start, taken)

        return self._in_window(ready, region, duels)

    def _request(
        self, q: int, trials: int, waiting: Tensor, counts: Tensor, number: int
    ) -> Request:
        random = np.random.default_rng([self.seed, number])
        return Request(q, trials, waiting, counts, int(random.integers(2**31)), random, self._size)

    @property
    def _size(self) -> int | None:
        """How many settings there are, if they could all be tried."""
        return None if self.inputs.context else count_settings(self.domain)

    def _in_window(
        self, tracker: Tracker, region: Region, search: Callable[[Region], Tensor]
    ) -> Tensor:
        """The search of the model's window, if the strategy keeps to that, or else of `region`."""
        window = tracker.window
        if self.strategy.is_local and isinstance(region, Box) and window is not None:
            with suppress(EmptyRegion):  # Nothing in the window may be chosen.
                return search(region.within(window[:, : self.domain.width]))
        return search(region)

    def _points(
        self,
        region: Region,
        start: Tensor | None,
        q: int,
        trials: int,
        pending: Sequence[tuple[Setting, int]],
        number: int,
        scope: Scope,
    ) -> Tensor:
        tracker, waiting = self.tracker, self.encode([setting for setting, _ in pending])
        taken = torch.cat([tracker.results.X, waiting])
        askable, strategy = self._askable(region, scope, taken), self.strategy
        # A known direction says where to go from the first result on.
        is_guided = len(tracker.results) and tracker.specification.effect(Monotone)
        opens = (strategy.needs_opening or self.start) and (strategy.is_local or not is_guided)
        if opens and in_opening(tracker, len(waiting), trials, self._size):
            return opening(tracker, askable, q, taken, self.seed, number, start)
        ready = tracker.ready(strategy.may_lag)
        late = tracker.results[ready.anchor.known :]
        counts = torch.cat([late.trials, waiting.new_tensor([count for _, count in pending])])
        waiting = torch.cat([late.X, waiting])
        repeat = self._repeat_of_start(ready, start, scope, waiting, trials)
        if (q := q - len(repeat)) == 0:
            return repeat
        if strategy.is_local and has_no_lead(tracker):
            return torch.cat([repeat, opening(tracker, askable, q, taken, self.seed, number)])

        waiting, counts = torch.cat([waiting, repeat]), pad(counts, (0, len(repeat)), value=trials)
        request = self._request(q, trials, waiting, counts, number)

        def search(region: Region) -> Tensor:
            return strategy.propose(ready, self._askable(region, scope, taken), request)

        points = self._in_window(ready, region, search)
        probes = strategy.is_local and isinstance(region, Box) and tracker.settings.probes
        if probes and may_probe(number, q):
            pool = askable.spread(_PROBES, request.seed)
            if (found := probe(ready, points[0], pool, request, strategy.epsilon)) is not None:
                points = torch.cat([points[:-1], found.unsqueeze(0)])
        return torch.cat([repeat, points])

    def _repeat_of_start(
        self, tracker: Tracker, start: Tensor | None, scope: Scope, waiting: Tensor, trials: int
    ) -> Tensor:
        """The start in all of the model's columns (`1 x d`) if it is due, and else no point."""
        may_repeat = self.strategy.is_local and scope.repeat and tracker.settings.repeats_start
        if start is None or not may_repeat:
            return waiting[:0]
        is_due = start_is_due(tracker, start, context := self._context(scope), waiting, trials)
        return torch.cat([start, context]).unsqueeze(0) if is_due else waiting[:0]

    def _context(self, scope: Scope) -> Tensor:
        """Its columns, of which there may be none."""
        context, like = self.inputs.context, self.tracker.results.X
        return like.new_tensor(context.encode([Setting({**scope.context})])[0] if context else [])

    def _askable(self, region: Region, scope: Scope, taken: Tensor) -> Region:
        """What an ask may choose, in all of the model's columns."""
        if self.inputs.context:
            region = Held(region, self._context(scope))
        return region if scope.repeat and self.strategy.repeats else Distinct(region, taken)

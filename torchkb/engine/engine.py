"""The engine: it observes results, keeps their model, and proposes settings by a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchkb.acquisition.search.region import Predicate, Region
from torchkb.acquisition.search.restricted import Exhausted
from torchkb.domains import Domain, EligibleSet, Inputs, Linear, Setting, Space
from torchkb.domains.eligible import Allowed
from torchkb.engine import model_choice
from torchkb.engine.declaration import count_settings, declare, is_discrete
from torchkb.engine.feasibility import Feasibility
from torchkb.engine.policy import Policy, Request, Strategy
from torchkb.engine.results import Results
from torchkb.engine.scope import EVERYTHING, Scope
from torchkb.engine.settings import Settings
from torchkb.engine.tracker import Tracker
from torchkb.models.outcomes import Outcome, YesNo
from torchkb.models.stated.shapes import Shapes
from torchkb.numerics.caching import cached_property

_MAX_SAMPLED_CONTEXTS = 16  # over which the feasibility model is averaged


class Result(NamedTuple):
    """Counts at a setting. `asked` is whether the search chose it; `Results` has the rest."""

    setting: Setting
    successes: float
    trials: int
    told: int
    batch: int
    values: tuple[float, ...] = ()
    asked: bool = True


@dataclass(frozen=True)
class Engine:
    """Immutable: `observe` and `advance` return new engines, and the other methods only read.

    The engine takes and returns the user's settings and rates. Its tracker works on the unit cube,
    with the rate of the wanted outcome: when minimising, the model fits the failure rate.
    """

    inputs: Inputs
    eligible: EligibleSet
    policy: Policy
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
        """An engine with no results."""
        inputs = Inputs(domain, context)
        settings = settings or Settings()
        settings = settings if strategy.lowers_threshold else replace(settings, enough_successes=0)
        like = torch.empty(0, inputs.width, dtype=torch.float64, device=device)
        outcome = outcome or YesNo()
        eligible = EligibleSet(domain, like.device, constraints, allowed, start)

        def reference() -> Tensor:
            points = eligible.encode([start]) if start else domain.region(like.device).spread(1, 0)
            return points[0]

        specification = declare(inputs, start, strategy.seeks_peak).with_directions(maximize)
        specification = outcome.declare(specification, maximize, reference)
        settings = replace(settings, in_time=settings.in_time and outcome.shifts_with_time)
        tracker = Tracker.new(settings, specification, like)
        feasibility = Feasibility(specification.inputs, is_discrete(domain), like, like)
        policy = Policy.of(strategy.on(domain, maximize), tracker)
        return cls(inputs, eligible, policy, maximize, seed, tracker, feasibility, outcome)

    @property
    def domain(self) -> Domain:
        return self.inputs.domain

    @property
    def start(self) -> Setting | None:
        return self.eligible.start

    @property
    def strategy(self) -> Strategy:
        return self.policy.strategy

    @property
    def trials(self) -> int:
        """The trials that have been observed."""
        return int(self.tracker.results.trials.sum())

    @cached_property
    def shapes(self) -> Shapes:
        """The priors that predictions and answers average over."""
        tracker = self.tracker
        # The search follows a slowly moving peak, which hides the movement from the drift test. So
        # if the search chose most of the results, a prior with drift joins the average.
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
        margins = self.outcome.search_margins([r.values for r in results], self.maximize, X)
        fresh = Results(X, wanted, trials, told.long(), batches.long(), margins)
        rivals = self._rivals([result.setting for result in results])
        tracker = self.tracker.observe(replace(fresh, against=rivals))
        feasibility = replace(self.feasibility, results=tracker.results.played)
        played = tuple(side for result in results for side in result.setting.sides)
        asked = self.asked + sum(result.asked for result in results)
        return replace(
            self, tracker=tracker, feasibility=feasibility, played=self.played + played, asked=asked
        )

    def with_errors(self, settings: Sequence[Setting]) -> "Engine":
        """This engine with its errors replaced: `settings` has every one, in the order asked."""
        errors = self.encode([side for setting in settings for side in setting.sides])
        return replace(self, feasibility=replace(self.feasibility, errors=errors))

    def advance(self) -> "Engine":
        """This engine, fitted and ready to `propose`."""
        self.feasibility.fit()
        return replace(self, tracker=self.tracker.advance(self.policy.may_lag))

    def propose(
        self,
        q: int,
        trials: int,
        pending: Sequence[tuple[Setting, int]],
        number: int,
        scope: Scope = EVERYTHING,
    ) -> list[Setting]:
        """`q` settings for `trials` trials each, given `pending` settings and their trials.

        `number` is how many settings were asked before. Nothing is fitted here: results that came
        after the last `advance` count as pending.
        """
        tracker = self.tracker.ready(self.policy.may_lag)
        late = self.tracker.results[tracker.anchor.known :]
        request = self._request(late, q, trials, pending, number, scope)
        eligible = self.eligible_in(scope)
        region, start = self.region(scope)
        try:
            X = self.policy.propose(tracker, region, request._replace(start=start))
        except Exhausted:  # No safe setting is left and none may repeat, so allow unsafe ones.
            request = request._replace(start=eligible.legal_start)
            X = self.policy.propose(tracker, eligible.region, request)
        chosen, rivals = X[:, : self.domain.width], X[:, self.inputs.width :]
        pairs = zip_longest(
            eligible.decode(chosen), eligible.decode(rivals) if rivals.numel() else ()
        )
        return [setting._replace(context=scope.context, against=rival) for setting, rival in pairs]

    def eligible_in(self, scope: Scope) -> EligibleSet:
        """The settings that may be chosen within `scope`."""
        return self.eligible.narrowed(scope.fixed, scope.among)

    def region(self, scope: Scope, for_answers: bool = False) -> tuple[Region, Tensor | None]:
        """The eligible region and its start, less what is not `safe`."""
        eligible = self.eligible_in(scope)
        region, start = eligible.region, eligible.legal_start
        if (allows := self.safe(scope, for_answers)) is None:
            return region, start
        return region.where(allows), start if start is not None and allows(start[None]) else None

    def safe(self, scope: Scope, for_answers: bool) -> Predicate | None:
        """A test of whether points lie outside every cluster of errors. None if all points do."""
        feasibility = self.feasibility
        if not len(feasibility.errors):
            return None
        told = torch.cat([feasibility.errors, feasibility.results])[:, self.domain.width :]
        stride = -(-len(told) // _MAX_SAMPLED_CONTEXTS)  # rounded up
        contexts = told[::stride].cpu().numpy()
        if self.inputs.context:
            contexts = np.unique(self.inputs.in_context(contexts, scope.context), axis=0)
        rule = feasibility.for_answers if for_answers else feasibility.for_trials
        region = self.eligible_in(scope).region
        return rule(region, told.new_tensor(contexts if self.inputs.context else contexts[:1]))

    def encode(self, settings: Sequence[Setting]) -> Tensor:
        """`n x d` points for the model, from settings whose contexts are complete."""
        return self.tracker.results.X.new_tensor(self.inputs.encode(settings))

    def values(self, point: Tensor) -> dict[str, Any]:
        """The setting and context of one of the model's points (`d`), by name."""
        return self.inputs.decode(point.unsqueeze(0).cpu().numpy())[0]

    def require_results(self, purpose: str) -> None:
        """Refuse a question that only results can answer."""
        if not len(self.tracker.results):
            raise ValueError(f"There is nothing to {purpose} yet: tell a result first.")

    def _rivals(self, settings: Sequence[Setting]) -> Tensor | None:
        """`n x k`: the chosen columns of each setting's rival. None unless the trials are duels."""
        rivals = [setting.against for setting in settings if setting.against]
        return self.eligible.encode(rivals) if self.outcome.has_rival else None

    def _request(
        self,
        late: Results,
        q: int,
        trials: int,
        pending: Sequence[tuple[Setting, int]],
        number: int,
        scope: Scope,
    ) -> Request:
        """The `late` results, which the search's model lacks, count as pending."""
        settings = [setting for setting, _ in pending]
        X, inputs = self.encode(settings), self.inputs
        waiting = _with_rivals(X, self._rivals(settings))
        context = inputs.context and inputs.context.encode([Setting({**scope.context})])[0]
        random = np.random.default_rng([self.seed, number])
        return Request(
            q,
            trials,
            pending=torch.cat([_with_rivals(late.X, late.against), waiting])
            if len(late)
            else waiting,
            pending_trials=torch.cat([late.trials, X.new_tensor([count for _, count in pending])]),
            taken=torch.cat([self.tracker.results.played, X]),
            study_seed=self.seed,
            number=number,
            seed=int(random.integers(2**31)),
            random=random,
            candidates=None if inputs.context else count_settings(self.domain),
            context=None if context is None else X.new_tensor(context),
            repeat=scope.repeat and self.strategy.repeats,
        )


def _with_rivals(X: Tensor, rivals: Tensor | None) -> Tensor:
    return X if rivals is None else torch.cat([X, rivals], -1)

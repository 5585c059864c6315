"""Active search: as many different successes as possible."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchkb.acquisition.forecasting import Forecasting, Rule
from torchkb.acquisition.lookahead import Forecast, Lookahead
from torchkb.acquisition.search.choices import Choices
from torchkb.acquisition.search.region import Region
from torchkb.acquisition.search.restricted import Distinct, none_of
from torchkb.domains import Domain
from torchkb.engine.declaration import is_discrete
from torchkb.engine.policy.opening import Opening
from torchkb.engine.policy.part import Request
from torchkb.engine.policy.strategy import Maximizing
from torchkb.engine.tracker import Tracker
from torchkb.models import BernoulliGP
from torchkb.models.data.rows import merge

_ONLY_VARIANCE = 1e3
_SAMPLE = 4  # settings for each place in a batch


@dataclass(frozen=True, kw_only=True)
class Discover(Maximizing):
    """Plays the untried setting that is likeliest to succeed, or to lead to others that do.

    Attributes:
        optimism: The standard deviations that are added to a setting's log odds.
    """

    optimism: float = 0.5
    repeats = False
    parts = (Opening(ends_if_guided=True, needs_start=True),)

    def on(self, domain: Domain, maximize: bool) -> "Discover":
        if not is_discrete(domain):
            raise ValueError(
                "'discover' counts different successes, and a Real has endlessly many beside each "
                "one. Give it a step, or give candidates, or a space of Integer and Choice."
            )
        return self

    @torch.no_grad()
    def propose(self, tracker: Tracker, region: Region, request: Request) -> Tensor:
        if len(tracker.results):
            return super().propose(tracker, region, request)
        # With no hint yet, take from a sample what is least known. That balances the levels.
        taken = request.pending
        pool = merge(region.spread(_SAMPLE * request.q + 64 + len(taken), request.seed))[0]
        if len(pool := pool[none_of(taken)(pool)]) >= request.q:
            region = Distinct(Choices(pool), taken)
        return Maximizing.propose(replace(self, optimism=_ONLY_VARIANCE), tracker, region, request)

    def acquisition(self, tracker: Tracker, region: Region, request: Request) -> "HitChance":
        return HitChance(tracker.model, self.optimism, request)


class HitChance(Forecasting):
    """The log odds of success, plus a bonus for the uncertainty that pending trials will leave.

    So a batch takes the sure hits, and spreads its other places over different long shots.
    """

    def __init__(self, model: BernoulliGP, optimism: float, request: Request) -> None:
        super().__init__(model, request.pending, request.trials, request.pending_trials)
        self.optimism = optimism

    def rule(self, lookahead: Lookahead) -> Rule:
        def score(X: Tensor, forecast: Forecast) -> Tensor:
            return torch.add(forecast.logit, forecast.v.sqrt(), alpha=self.optimism).mean(-1)

        return score


STRATEGY = Discover

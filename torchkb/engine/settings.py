"""The default policy's constants, as one value."""

from dataclasses import dataclass, field

from torchkb.acquisition.level import Level
from torchkb.models.priors import IN_A_TABLE, NEAR_A_START, Hyperpriors, Layout


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What `Study`, the adapters and the arena share. Tuning passes another value."""

    prior: Hyperpriors = field(default_factory=Hyperpriors)
    prior_in_a_table: Hyperpriors = IN_A_TABLE
    prior_from_start: Hyperpriors = NEAR_A_START  # in a space
    level: Level = field(default_factory=Level)
    level_in_a_space: Level = field(default_factory=lambda: Level(0.55))
    locality: float = 0.8  # how fast optimism falls with distance, in a space
    disturbances: bool = True  # whether to look for them; it takes a single run
    opening: int = 5  # settings that are spread out before the model is asked
    reach: float = 0.5  # the share of the box that they are spread over
    first_fit: int = 8
    many_trials: int = 500
    tolerance: float = 1e-4  # nats, of the sites; each round solves them on from where they were
    growth: float = 1.3
    sketch_from: int = 64  # distinct points; with fewer, a solve is cheap

    def prior_for(self, layout: Layout) -> Hyperpriors:
        if layout.finite:
            return self.prior_in_a_table
        return self.prior_from_start if layout.start else self.prior

    def lag(self, points: int) -> int:
        """How many new results may be sketched into a model of so many points, and not solved."""
        return min(32, points // 12) if points >= self.sketch_from else 0

    def refit_due(self, last: tuple[int, float], now: tuple[int, float]) -> bool:
        """From the (results, trials) at the last fit and now. T results take O(log T) fits."""
        more_results = now[0] >= max(self.first_fit, self.growth * last[0])
        more_trials = now[0] > 1 and now[1] >= max(self.many_trials, 2 * last[1])
        return more_results or more_trials

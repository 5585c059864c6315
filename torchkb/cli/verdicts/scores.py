"""A study's forecast for the games between two settings."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

from torch import Tensor

from torchkb.answers.rates import duel_log_odds
from torchkb.cli.formatting import interval
from torchkb.study import Study

_ELO = 400 / math.log(10)  # points in a unit of log odds
_Z = NormalDist().inv_cdf(0.975)

Params = Mapping[str, Any]


def log_odds(
    study: Study, pairs: Sequence[Sequence[Params]], contexts: Sequence[Params] | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance of the log odds that the first of each pair does better."""
    engine = study._synced.engine()  # noqa: SLF001
    check = engine.domain.check
    duels = [
        check(first)._replace(context=context, against=check(second))
        for (first, second), context in zip(pairs, contexts or [{}] * len(pairs), strict=True)
    ]
    return duel_log_odds(engine, duels)


def scores(
    study: Study, pairs: Sequence[Sequence[Params]], contexts: Sequence[Params] | None = None
) -> list[tuple[float, float, float]]:
    """The share of the games that the first of each pair wins, with its 95% interval."""
    m, v = log_odds(study, pairs, contexts)
    rate = study._synced.engine().tracker.fitted.process().rate  # noqa: SLF001
    m = m if study.maximize else -m
    parts = rate.mean(m, v), *(rate.quantile(m, v, m.new_tensor(z)) for z in (-_Z, _Z))
    return [*zip(*(part.tolist() for part in parts), strict=True)]


def score_in_words(mean: float, lower: float, upper: float) -> str:
    """Such as "58% (54% to 62%), or +56 Elo (+28 to +85)"."""
    if not 0 < lower <= upper < 1:
        return interval(mean, lower, upper)
    elo, low, high = (round(_ELO * math.log(p / (1 - p))) for p in (mean, lower, upper))
    return f"{interval(mean, lower, upper)}, or {elo:+} Elo ({low:+} to {high:+})"

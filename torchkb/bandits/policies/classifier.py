"""The engine's tracker behind the classifier's policies."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from torchkb.bandits.kernels import played, rows
from torchkb.bandits.protocol import History
from torchkb.engine import Settings
from torchkb.engine.results import Results
from torchkb.engine.tracker import Tracker
from torchkb.models.data.layout import Number
from torchkb.models.inference.sites import TOLERANCE
from torchkb.models.prior.specification import default_specification


def trackers(history: History, settings: Settings | None = None) -> Iterator[Tracker]:
    """Before each decision, what a `Study` of these arms would know, with a member for each run.

    Features belong in the unit cube.
    """
    arms = each_runs_arms(history)
    tracker = new_tracker(arms, settings or Settings(tolerance=TOLERANCE))
    if history.t:
        index = played(history.pulls)
        earlier = history.rewards.gather(-1, index), history.pulls.gather(-1, index)
        tracker = tracker.observe(_told(history, rows(arms, index), *earlier))
    while True:
        yield (tracker := tracker.advance())
        X, successes = rows(arms, history.last_arm), history.last_reward
        trials = torch.full_like(successes, history.batch)
        tracker = tracker.observe(_told(history, X, successes, trials))


def new_tracker(arms: Tensor, settings: Settings) -> Tracker:
    """For `R x K x d` arms. Their rates are steady, so it does not test for shifts or drift."""
    specification = default_specification((Number(),) * arms.shape[-1], finite=True)
    return Tracker.new(replace(settings, in_time=False), specification, arms)


def each_runs_arms(history: History) -> Tensor:
    """`R x K x d`."""
    return history.arms.expand(*history.pulls.shape, -1)


def _told(history: History, X: Tensor, successes: Tensor, trials: Tensor) -> Results:
    decision = torch.full(X.shape[1:2], history.t // history.batch, device=X.device)
    return Results(X, successes, trials, decision, decision)

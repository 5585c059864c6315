"""Batches of 8 beside one-at-a-time play, on equal trials: python -m benchmarks.search.batches"""

from functools import partial

import torch

from benchmarks.harness import resumed, table
from torchkb import qKLUCB, select
from torchkb.bandits import problems
from torchkb.bandits.policies.classifier import new_tracker
from torchkb.engine import Settings
from torchkb.engine.results import Results

RUNS, DECISIONS = 32, 320


def regrets(name, q):
    """Each run's regret. Decision i meets the same random numbers whatever q is."""
    problem, generator = problems.grid(name, RUNS, seed=3000), torch.Generator().manual_seed(0)
    arms, trials = problem.arms, problem.batch
    luck = torch.rand(RUNS, DECISIONS, trials, generator=generator)
    tracker, regret = new_tracker(arms.expand(RUNS, -1, -1), Settings()), 0
    for done in range(0, DECISIONS, q):
        X = select(qKLUCB(tracker.model, trials=trials), q, choices=arms)[0]
        rows = torch.cdist(X, arms).argmin(-1)
        won = luck[:, done : done + q] < problem.means.gather(-1, rows).unsqueeze(-1)
        successes, told = won.sum(-1).double(), torch.full((q,), done)
        fresh = Results(X, successes, torch.full_like(successes, trials), told, told)
        tracker = tracker.observe(fresh).advance()
        regret = regret + trials * problem.gaps.gather(-1, rows).sum(-1)
    return regret.tolist()


if __name__ == "__main__":
    rows = []
    for name in ("mid", "rare", "high", "needle"):
        runs = torch.tensor(
            [resumed(f"batches/{name}-{q}", partial(regrets, name, q)) for q in (1, 8)]
        )
        cells = [f"{run.mean():.0f} ± {run.std() / RUNS**0.5:.0f}" for run in runs]
        rows.append([name, *cells, (runs[1].mean() / runs[0].mean()).item()])
    table(["Problem", "One at a time", "Batches of 8", "Ratio"], rows)

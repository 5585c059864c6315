"""Calls that give no result: regions that crash, errors at random, and Optuna's pruning.

python -m benchmarks.features.errors [crashes] [flaky] [pruning] --seeds 4
"""

import argparse
import warnings
from functools import partial

import numpy as np
import optuna

from benchmarks.harness import hardware, resumed, table
from benchmarks.problems.crashes import SHAPES, problem
from torchkb import Real, Study
from torchkb.integrations.optuna import KLUCBSampler

FIRST_SEED = 10  # The feasibility model's limits were chosen on others.


def point(params):
    return np.array([[*params.values()]])


def study_of(d, seed):
    return Study({f"x{i}": Real(0, 1) for i in range(d)}, seed=seed)


def crashing(shape, d, seed, calls, trials):
    """Whether it finished, the share of calls that crashed, and the answer's legality and gap."""
    task, study, luck = problem(shape, d, seed), study_of(d, seed), np.random.default_rng(seed)

    def objective(params):
        if task.crashes(X := point(params))[0]:
            raise OverflowError
        return luck.binomial(trials, task.rate(X)[0])

    try:
        study.optimize(objective, calls * trials, trials=trials, progress=False)
    except OverflowError:
        return 0, np.nan, 0, np.nan
    X = point(study.best().params)
    crashed = np.mean([record.status == "error" for record in study.history])
    return 1, crashed, int(not task.crashes(X)[0]), task.best - task.rate(X)[0]


def flaky(share, error, d, seed, calls):
    """Regret per finished trial. The nth result has the same luck, whatever failed before it."""
    task, study, regrets = problem(None, d, seed), study_of(d, seed), []
    luck, faults = np.random.default_rng(seed).spawn(2)
    while len(regrets) < calls:
        (suggestion,) = study.ask()
        if faults.random() < share:
            study.cancel(suggestion, error=error)
            continue
        rate = task.rate(point(suggestion.params))[0]
        study.tell(suggestion, luck.random() < rate)
        regrets.append(task.best - rate)
    return np.mean(regrets)


def pruning(sampler, seed):
    """The pruned among the last 30 of 60 trials, where all beyond 0.8 are pruned."""
    luck = np.random.default_rng(seed)

    def objective(trial):
        if (x := trial.suggest_float("x", 0, 1)) > 0.8:
            raise optuna.TrialPruned
        return float(luck.random() < 0.1 + 0.8 * np.exp(-(((x - (0.3, 0.7)[seed % 2]) / 0.2) ** 2)))

    study = optuna.create_study(direction="maximize", sampler=sampler(seed=seed))
    study.optimize(objective, 60)
    return sum(trial.state == optuna.trial.TrialState.PRUNED for trial in study.trials[30:])


def runs(work, *arguments, seeds, **options):
    """One row for each seed. Even seeds have 2 inputs, and odd ones 3."""
    jobs = [partial(work, *arguments, 2 + seed % 2, seed, **options) for seed in seeds]
    keys = ["-".join(map(str, [work.__name__, *job.args, *options.values()])) for job in jobs]
    return np.array([resumed(f"errors/{k}", job) for k, job in zip(keys, jobs, strict=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["crashes", "flaky", "pruning"])
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--calls", type=int, default=100, help="that give a result")
    parser.add_argument("--trials", type=int, default=4, help="in each call, where some crash")
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    size = {"seeds": seeds, "calls": options.calls}
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print(hardware())
    if "crashes" in options.parts:
        rows = []
        for shape in SHAPES:
            done, crashed, legal, gap = runs(crashing, shape, trials=options.trials, **size).T
            counts = int(done.sum()), int(legal.sum())
            rows.append([shape, *counts, crashed.mean(), crashed.max(), gap.mean()])
        table(["Crashes", "Finished", "Legal", "Crashed", "Worst run", "Gap"], rows)
    if "flaky" in options.parts:
        ours = runs(flaky, 0.1, "timeout", **size)
        rows = [["10% errors", ours.mean(), "", ""]]
        for name, share in ("10% plain cancels", 0.1), ("No errors", 0):
            other = runs(flaky, share, None, **size)
            error = (ours - other).std(ddof=1) / len(ours) ** 0.5 / other.mean()
            rows.append([name, other.mean(), ours.mean() / other.mean(), error])
        table(["Calls", "Regret", "Errors against it", "Standard error"], rows)
    if "pruning" in options.parts:
        rows = []
        for sampler in KLUCBSampler, optuna.samplers.TPESampler:
            name = sampler.__name__
            pruned = [resumed(f"errors/{name}-{s}", partial(pruning, sampler, s)) for s in seeds]
            rows.append([name, float(np.mean(pruned)), max(pruned)])
        table(["Sampler", "Pruned of the last 30", "Most"], rows)


if __name__ == "__main__":
    main()

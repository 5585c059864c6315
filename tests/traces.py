"""Predictions and seeded runs that a change of structure must leave as they are.

`python -m tests.traces NAME ...` records those entries of tests/fixtures/traces.json anew.
"""

import json
import sys
from pathlib import Path

import optuna
import torch

from tests.helpers import double, hill, points, rbf, results
from torchkb import (
    KLUCB,
    BernoulliGP,
    Choice,
    Duel,
    KnowledgeGradient,
    LevelSet,
    Measured,
    Real,
    Study,
    bandits,
    qKLUCB,
    select,
)
from torchkb.integrations.optuna import KLUCBSampler

FILE = Path(__file__).parent / "fixtures" / "traces.json"
GRID = points(40, 2, seed=7)
BOX, START = dict.fromkeys("xy", Real(0, 1)), {"x": 0.5, "y": 0.6}
TABLE = {"x": GRID[:, 0], "y": GRID[:, 1]}


def predictions(**options):
    model = BernoulliGP(*results(), covar_module=rbf(constant=4), **options)
    return [torch.stack(m.predict(GRID[:6])).tolist() for m in (model, model.fit())]


def loop(acquisition, q=1):
    model, played = BernoulliGP(*results(6), covar_module=rbf(constant=4)), []
    for seed in range(6):
        X = select(acquisition(model), q, bounds=[[0, 0], [1, 1]], seed=seed, steps=12)[0]
        model = model.condition_on_observations(X, (10 * hill(X)).round(), 10)
        played += X.tolist()
    return played


def rate(params):
    return float(hill(double([params["x"], params["y"]])))


def counted(asked):
    return {"successes": round(asked.trials * rate(asked.params))}


def study(space=None, result=counted, rounds=10, q=1, trials=10, ask=None, **options):
    """The settings that are suggested, and then the answer's interval."""
    found, played = Study(space, seed=0, **options), []
    for _ in range(rounds):
        for asked in found.ask(q, trials, **ask or {}):
            played += [[*side.values()] for side in (asked.params, asked.against) if side]
            found.tell(asked, **result(asked))
    return [*played, [found.best().lower, found.best().upper]]


def won(asked):
    ours, theirs = rate(asked.params), rate(asked.against)
    return {"successes": round(10 * ours / (ours + theirs))}


def measured(asked):
    return {"values": [rate(asked.params) + step / 50 for step in range(10)]}


def sampled():
    found = optuna.create_study(sampler=KLUCBSampler(seed=0, trials=10), direction="maximize")
    found.optimize(
        lambda trial: round(rate({name: trial.suggest_float(name, 0, 1) for name in "xy"}), 1), 9
    )
    return [[*trial.params.values()] for trial in found.trials]


def arena():
    problem = bandits.Problem(GRID, torch.stack([hill(GRID), hill(1 - GRID)]), 140, 10)
    return bandits.simulate(bandits.ClassifierKLUCB(), problem, seed=0).regret.tolist()


# Recorded at release 0.2.
WITH_A_KERNEL = {
    "logit": predictions,
    "probit, sparse": lambda: predictions(link="probit", num_inducing=10),
    "KLUCB": lambda: loop(KLUCB),
    "qKLUCB": lambda: loop(lambda model: qKLUCB(model, trials=10), q=3),
    "KnowledgeGradient": lambda: loop(lambda model: KnowledgeGradient(model, GRID)),
    "LevelSet": lambda: loop(lambda model: LevelSet(model, 0.5, GRID)),
}
# The default model. A change to it or to the policy records these anew, on purpose.
DEFAULT = {
    "a box": lambda: study(BOX),
    "a table": lambda: study(candidates=TABLE),
    "a start": lambda: study(BOX, start=START),
    "probes": lambda: study(BOX, rounds=30, trials=100),
    "batches from a start": lambda: study(BOX, rounds=4, q=4, start=START),
    "no success": lambda: study(BOX, lambda asked: {"successes": 0})[:-1],
    "no repeats": lambda: study(candidates=TABLE, rounds=4, q=3, ask={"repeat": False}),
    "a context": lambda: study(BOX, context={"c": Choice([*"ab"])}, ask={"context": {"c": "b"}}),
    "duels": lambda: study(BOX, won, rounds=4, q=2, outcome=Duel(), start=START),
    "values": lambda: study(BOX, measured, outcome=Measured(at_least=0.9)),
    "challenger": lambda: study(BOX, acquisition="challenger"),
    "threshold": lambda: study(BOX, acquisition="threshold", target=0.5),
    "discover": lambda: study(candidates=TABLE, rounds=4, q=2, acquisition="discover"),
    "Optuna": sampled,
    "the arena": arena,
}
TRACES = WITH_A_KERNEL | DEFAULT

if __name__ == "__main__":
    torch.set_num_threads(1)
    recorded = json.loads(FILE.read_text()) if FILE.exists() else {}
    FILE.write_text(json.dumps(recorded | {name: TRACES[name]() for name in sys.argv[1:]}) + "\n")

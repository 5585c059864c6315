"""One method's run on one program.

A method is a name with options, such as "klucb+values". With "values" it sees each trial's number,
and else only the yes or no. It begins at the program's start, if there is one, unless it is "cold".
A study moves after every trial, as SPSA and CMA-ES do, unless it runs "several" at each setting.
"""

import numpy as np

from benchmarks.real import peers
from torchkb import Measured, Study

PEERS = {"spsa": peers.spsa, "cma": peers.cma, "tpe": peers.tpe}
FRESH = 400  # trials that score an answer


class Trials:
    """Runs a program and keeps its values. With one seed, all methods have the same luck."""

    def __init__(self, program, seed):
        self.program, self.first, self.values = program, 10**6 * (seed + 1), []

    def __call__(self, setting):
        self.values.append(self.program.value(setting, self.first + len(self.values)))
        return self.values[-1]

    def rate(self):
        return float(np.mean(np.array(self.values) >= self.program.threshold))


def fresh_rate(program, setting, count=FRESH):
    trials = Trials(program, 89)
    for _ in range(count):
        trials(setting)
    return trials.rate()


def run(program, method, seed, reach=None, fresh=FRESH):
    """The `answer`'s rate and that on the `way`; for a study, its `interval` and any `drift`."""
    (name, *options), trials, found = method.split("+"), Trials(program, seed), {}
    start, has_values = None if "cold" in options else program.start, "values" in options

    def score(setting):
        value = trials(setting)
        return max(value, program.worst) if has_values else float(value >= program.threshold)

    if name in PEERS:
        answer = PEERS[name](program, score, start, seed, reach)
    else:
        outcome = Measured(at_least=program.threshold) if has_values else None
        study = Study(program.space, seed=seed, acquisition=name, start=start, outcome=outcome)
        each = program.trials if "several" in options else 1

        def objective(setting):
            values = [trials(setting) for _ in range(each)]
            return values if has_values else sum(value >= program.threshold for value in values)

        study.optimize(objective, program.budget, trials=each, progress=False)
        answer = (best := study.best()).params
        has_drift = any(finding.kind == "drift" for finding in study.check())
        found = {"interval": [best.lower, best.upper], "drift": has_drift}
    return {"answer": fresh_rate(program, answer, fresh), "way": trials.rate(), **found}

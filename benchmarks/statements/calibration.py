"""Held-out log loss on real data, with one set of defaults, beside the peers.

python -m benchmarks.statements.calibration DATA_FOLDER
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import mean

import torch
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.harness import hardware, resumed, table, timed
from benchmarks.peers.stock import fit_stock, stock_rate
from benchmarks.problems.real_tables import held_out, load, log_loss
from torchkb import BernoulliGP


def ours(X, successes, trials, X_test):
    return BernoulliGP(X, successes, trials).fit().predict(X_test).mean


def ours_with_floor(X, successes, trials, X_test):
    """For a forced choice of two."""
    from torchkb import YesNo  # `fits --beside` runs this module on releases that lack it

    return BernoulliGP(X, successes, trials, outcome=YesNo(floor=0.5)).fit().predict(X_test).mean


def boosting(X, successes, trials, X_test, early_stopping=False):
    labels = torch.cat([torch.ones_like(trials), torch.zeros_like(trials)])
    weights = torch.cat([successes, trials - successes])
    kept = weights > 0
    model = HistGradientBoostingClassifier(early_stopping=early_stopping, random_state=0)
    model.fit(X.repeat(2, 1)[kept], labels[kept], sample_weight=weights[kept].numpy())
    return torch.from_numpy(model.predict_proba(X_test)[:, 1])


def stopped_boosting(*data):
    return boosting(*data, early_stopping=True)


def stock(X, successes, trials, X_test):
    torch.manual_seed(0)
    return stock_rate(fit_stock(X, successes, 128), X_test)


def measure(folder, name, method, split=0):
    """The log loss and the seconds."""

    def run():
        _, X, successes, trials = load(folder / f"{name}.csv")
        test = held_out(len(X), split)
        rate, seconds = timed(partial(method, X[~test], successes[~test], trials[~test], X[test]))
        return log_loss(rate, successes[test], trials[test]), seconds

    return resumed(f"calibration/{method.__name__}-{name}-{split}", run)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    run = partial(measure, parser.parse_args().folder)
    print(hardware())
    rows = []
    for name in ("csf_6d", "buchwald_hartwig", "soccer_assists", "soccer_passes"):
        loss, seconds = run(name, ours)
        theirs = min(run(name, method)[0] for method in (boosting, stopped_boosting))
        rows.append([name, f"{loss:.4g}", seconds, f"{theirs:.4g}"])
    table(["Data", "torchkb", "Seconds", "Gradient boosting"], rows)
    rows = []
    for method in (ours, ours_with_floor, stock):
        losses = [run("csf_6d", method, split)[0] for split in range(5)]
        rows.append([method.__name__, *(f"{loss:.4f}" for loss in [*losses, mean(losses)])])
    table(["csf_6d, by split", *range(5), "Mean"], rows)


if __name__ == "__main__":
    main()

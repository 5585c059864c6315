"""Tables of box runs. Methods are only ever compared on the same problems and seeds.

`scores` maps each method's name to `{(family, seed): (regret, shortfall, seconds)}`.
"""

import numpy as np
from scipy import stats
from scipy.special import logit

from benchmarks.harness import table
from benchmarks.problems.boxes import DEVELOPMENT, ELO, HELD_OUT, draw_problem, draw_start

MEASURES = ("Regret", "Shortfall")
FLOOR = 0.01  # So that one family that is all but solved does not decide a geometric mean.


def family_means(runs, cases):
    """{family: mean scores} of one method's `runs`, over these (family, seed) cases."""
    families = dict.fromkeys(family for family, _ in cases)
    return {
        family: np.mean([runs[case] for case in cases if case[0] == family], 0)
        for family in families
    }


def overall(means):
    """The geometric mean of the families' means."""
    return stats.gmean(np.maximum(list(means), FLOOR))


def having(scores, cases):
    """The family means of each method that has run all of the cases."""
    complete = (name for name, runs in scores.items() if runs.keys() >= set(cases))
    return {name: family_means(scores[name], cases) for name in complete}


def print_families(scores, cases, ours):
    """A table for each measure, of the methods that have run every case.

    The best peer is chosen anew for each family, so it is better than any one peer.
    """
    means = having(scores, cases)
    peers = [name for name in means if name not in ours]
    rated = [name for name in means if name in ours and peers]
    families = list(dict.fromkeys(family for family, _ in cases))
    groups = {family: [family] for family in families}
    for title, group in [("development", DEVELOPMENT), ("held out", HELD_OUT)]:
        if members := [family for family in families if family in group]:
            groups[f"**{title}** ({len(members)})"] = members
    for k, measure in enumerate(MEASURES):
        columns = {name: {f: means[name][f][k] for f in families} for name in means}
        if peers:
            columns["best peer"] = {f: min(columns[p][f] for p in peers) for f in families}
        rows = []
        for title, members in groups.items():
            row = {name: overall(column[f] for f in members) for name, column in columns.items()}
            ratios = [row[name] / row["best peer"] for name in rated]
            rows.append([title, *(f"{value:.3f}" for value in row.values()), *ratios])
        table([measure, *columns, *(f"{name} / best peer" for name in rated)], rows)


def print_unfinished(scores, cases):
    """Each method that has run only some of the cases, beside the others on just those."""
    for name, runs in scores.items():
        if 0 < len(runs) < len(cases):
            families, seeds = (sorted(set(part)) for part in zip(*runs, strict=True))
            print(f"{name} has {len(runs)} of {len(cases)} runs: {', '.join(families)}; {seeds}.")
            means = {key: overall(v.values()) for key, v in having(scores, list(runs)).items()}
            rows = zip([*MEASURES, "Seconds"], *means.values(), strict=True)
            table(["On those runs", *means], rows)


def elo_gain(run):
    """How much stronger a run's answer is than its start."""
    problem = draw_problem(run.family, run.seed)
    before, after = problem.rate(np.array([draw_start(problem, run.seed), run.answer()]))
    return (logit(after) - logit(before)) / ELO


def print_gains(runs):
    """`runs` maps names to runs from a start. It uses the seeds that all of them have."""
    runs = {name: done for name, done in runs.items() if done}
    seeds = [{run.seed for run in done} for done in runs.values()]
    shared, rows = set.intersection(*seeds) if seeds else set(), []
    for name, done in runs.items() if shared else ():
        gains = np.array([elo_gain(run) for run in done if run.seed in shared])
        worse = np.mean(gains < -1e-6)  # Keeping the start is no loss, however it is rounded.
        rows.append([name, len(gains), worse, gains.mean(), stats.sem(gains), gains.min()])
    header = ["From 11 Elo short", "runs", "share worse than the start", "mean gain in Elo"]
    table([*header, "its standard error", "least gain"], rows)

"""Duels against SPSA and BoTorch's PairwiseGP, and self-play in Othello.

python -m benchmarks.features.duels {long,short,othello} [SEEDS [FIRST_SEED]]

A family's log odds are taken as strengths. "long" has its own numbers of duels and games. "short"
has 50 duels of 5 games, which PairwiseGP can afford. SPSA's gain and reach are chosen on other
seeds: once for all the development families, and once for each family.
"""

import sys
from functools import cache, partial
from itertools import product

import numpy as np
from scipy.special import expit, logit

from benchmarks.harness import hardware, resumed, table, timed
from benchmarks.peers.duels import pairwise_gp, spsa
from benchmarks.problems.boxes import DEVELOPMENT, HELD_OUT, draw_problem, shortfall
from benchmarks.real.games import OTHELLO, othello
from torchkb import Duel, Real, Study

SHORT = 50, 5
TUNING_SEEDS = range(500, 512)
FRESH_GAMES = 2000


class Match:
    """What a method may see of a problem."""

    def __init__(self, problem, seed, short):
        self.duels, self.games = SHORT if short else (problem.decisions, problem.trials)
        self.dim, self.played = problem.dim, []
        self._rate, self._luck = problem.rate, np.random.default_rng([seed, 99])

    def play(self, first, second):
        """The wins of the first."""
        self.played += [first, second]
        chance = expit(logit(self._rate(first)) - logit(self._rate(second)))
        return int((self._luck.random(self.games) < chance).sum())


def ours(match, seed, acquisition):
    space = {f"x{i}": Real(0, 1) for i in range(match.dim)}
    study = Study(space, outcome=Duel(), acquisition=acquisition, seed=seed)
    for _ in range(match.duels):
        (duel,) = study.ask(trials=match.games)
        study.tell(
            duel, match.play(*(np.array([*s.values()]) for s in (duel.params, duel.against)))
        )
    return np.array([*study.best().params.values()])


def run(method, family, seed, short):
    """The answer's shortfall, the regret of both sides, and the seconds."""
    problem = draw_problem(family, seed)
    match = Match(problem, seed, short)
    answer, seconds = timed(partial(method, match, seed))
    return shortfall(problem, answer), shortfall(problem, match.played), seconds


@cache
def tuned_spsa(families, short):
    def mean_shortfall(method):
        return np.mean([run(method, *case, short)[0] for case in product(families, TUNING_SEEDS)])

    grid = product((0.05, 0.1, 0.2, 0.4, 0.8), (0.15, 0.3, 0.5))
    return min((partial(spsa, gain=gain, reach=reach) for gain, reach in grid), key=mean_shortfall)


def on_families(seeds, short):
    methods = ["klucb", "challenger", "SPSA", "SPSA, tuned to the family"] + ["PairwiseGP"] * short

    def work(name, family, seed):
        method = pairwise_gp if name == "PairwiseGP" else partial(ours, acquisition=name)
        if name.startswith("SPSA"):
            method = tuned_spsa(tuple(DEVELOPMENT) if name == "SPSA" else (family,), short)
        return run(method, family, seed, short)

    def result(name, family, seed):
        sources = None if name in methods[:2] else ["benchmarks.peers.duels"]
        key = f"duels/{name}-{family}-{seed}-{short}"
        return resumed(key, partial(work, name, family, seed), sources)

    rows = []
    for label, families in (("development", DEVELOPMENT), ("held out", HELD_OUT)):
        for name in methods:
            runs = np.array([result(name, *case) for case in product(families, seeds)])
            means, errors = runs.mean(0), runs.std(0, ddof=1) / len(runs) ** 0.5
            cells = [f"{means[i]:.3f} ± {errors[i]:.3f}" for i in (0, 1)]
            rows.append([label, name, *cells, means[2]])
    table(("Families", "Method", "Shortfall", "Regret", "Seconds"), rows)


def self_play(acquisition, seed):
    """The answer's stated and fresh score against the start, where a draw is a half."""

    def score(params, against, seed, games=OTHELLO.trials + 1):  # an even number, for both colours
        margins = [othello(params, seed * games + game, against) for game in range(games)]
        return float((np.sign(margins) + 1).sum() / 2)

    options = {"start": OTHELLO.start, "acquisition": acquisition, "fractional": True}
    study = Study(OTHELLO.space, outcome=Duel(), seed=seed, **options)
    study.optimize(score, OTHELLO.budget, trials=OTHELLO.trials + 1, progress=False)
    best = study.best()
    if best.params == study.start:
        return best.mean, 0.5
    return best.mean, score(best.params, study.start, 10**12, FRESH_GAMES) / FRESH_GAMES


def on_othello(seeds):
    rows = []
    for name in ("klucb", "challenger"):
        runs = [resumed(f"duels/othello-{name}-{s}", partial(self_play, name, s)) for s in seeds]
        stated, fresh = np.array(runs).T
        rows.append([name, stated.mean(), fresh.mean(), fresh.min()])
    table(("Strategy", "Stated score", "Fresh score", "Lowest fresh score"), rows)


def main(part, seeds=2, first=1000):
    seeds = range(int(first), int(first) + int(seeds))
    if part == "othello":
        on_othello(seeds)
    else:
        on_families(seeds, {"long": False, "short": True}[part])
    print(hardware())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""How the box peers' options, and their rules for the answer, were chosen.

    python -m benchmarks.search.box_tuning

Cells are geometric means over all families, on seeds that benchmarks.search.boxes does not report.
"""

from itertools import product

from benchmarks.harness import table
from benchmarks.peers import clop, cma, spsa
from benchmarks.peers.answers import RULES
from benchmarks.problems.boxes import FAMILIES
from benchmarks.search.box_runs import Method, Run
from benchmarks.search.box_tables import family_means, overall, print_gains
from benchmarks.search.boxes import PEERS, quieten


def spsa_grid(gains, reaches):
    return [Method(spsa.search, {"gain": g, "reach": r}) for g, r in product(gains, reaches)]


def measure(method, seeds):
    """(regret, shortfall)."""
    cases = list(product(FAMILIES, range(seeds)))
    runs = {case: Run(method, *case).scores()[:2] for case in cases}
    return overall(family_means(runs, cases).values())


def main():
    variants = [
        *spsa_grid([0.1, 0.2, 0.4], [0.1, 0.2, 0.3]),
        Method(cma.search, {"sigma": 0.2}),
        Method(cma.search, {"sigma": 0.3}),
        Method(cma.search, {"sigma": 0.2, "population_size": 16}),
        Method(cma.search, {"sigma": 0.2, "lr_adapt": True}),
        Method(clop.search, {"locality": 1}),
        Method(clop.search, {"locality": 3}),
    ]
    rows = [[method.label, *measure(method, seeds=4)] for method in variants]
    table(["Options", "regret", "shortfall of its own answer"], rows)

    rules, rows = ["own", *RULES], []
    for name in ("spsa", "spsa-near", "cma", "clop", "clop-tight", "tpe"):
        search, options, _ = PEERS[name]
        rows.append([name, *(measure(Method(search, options, r), seeds=3)[1] for r in rules)])
    table(["Shortfall by rule", *rules], rows)

    grid = spsa_grid([0.025, 0.05, 0.1, 0.2], [0.1, 0.2, 0.3, 0.4, 0.5])
    print_gains({m.label: [Run(m, "engine12", seed, True) for seed in range(40)] for m in grid})


if __name__ == "__main__":
    quieten()
    main()

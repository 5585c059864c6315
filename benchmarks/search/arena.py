"""Our default against the reference policies, on eight finite problems.

    python -m benchmarks.search.arena --data DIR [--only defaults|tuned] [--plot FILE]
        [--device cuda]

DIR holds soccer_assists.csv; without it, that problem is left out. Finished simulations are kept
in benchmarks/results/arena. The library's defaults were chosen on seeds below 100.
"""

import argparse
import math
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import hardware, table
from benchmarks.search.arena_entrants import ENTRANTS, OURS
from benchmarks.search.arena_runs import Heat
from torchkb.bandits import plot_regret

PROBLEMS = ["mid", "rare", "high", "needle", "rough", "long-tailed", "exception", "assists"]
REGRESSIONS = ["Regression UCB, fixed kernel", "Regression UCB, learned"]
AT_DEFAULTS = [OURS, "GP Thompson", *REGRESSIONS, "Beta Thompson", "KL-UCB"]


def summary(result):
    return (
        f"{result.mean[-1]:.0f} ± {result.standard_error[-1]:.0f} ({result.quantile(0.95)[-1]:.0f})"
    )


def defaults(heat, problems, policies):
    print(f"Mean regret ± standard error (95th percentile) of {heat.runs} runs\n")
    rows = [[name, *(summary(heat.play(name, p)) for p in problems)] for name in policies]
    table(["Policy", *problems], rows)
    rows = [
        [name, geometric_mean(heat.regret(OURS, p) / heat.regret(name, p) for p in problems)]
        for name in policies
    ]
    table(["Our regret over that of", "Geometric mean"], rows)


def tuned(heat, final, problems):
    """Tune on one set of runs. The least of many noisy means errs low, so replay the winner."""
    rivals = [name for name in ENTRANTS if name != OURS]
    scales = {(name, p): heat.tune(name, p) for name in rivals for p in problems}

    def regret(name, problem):
        return heat.regret(name, problem, scales[name, problem])

    print(f"Mean regret (log2 of the best scale in hindsight) of {heat.runs} runs\n")
    rows = [
        [name, *(f"{regret(name, p):.0f} ({math.log2(scales[name, p]):.0f})" for p in problems)]
        for name in rivals
    ]
    ours = [f"{heat.regret(OURS, p):.0f}" for p in problems]
    table(["Policy", *problems], [*rows, [f"{OURS}, at its default", *ours]])

    print(f"Each problem's best entry, and the same again on {final.runs} other runs\n")
    rows = []
    for p in problems:
        name = min(rivals, key=lambda name, p=p: regret(name, p))
        again = final.play(name, p, scales[name, p])
        ratio = final.regret(OURS, p) / again.mean[-1].item()
        verdict = "ahead" if ratio <= 1 else "within 1.15" if ratio <= 1.15 else "WE LOSE"
        rows.append(
            [p, name, heat.regret(OURS, p) / regret(name, p), summary(again), ratio, verdict]
        )
    table(["Problem", "Best entry", "Ours over it", "Its regret again", "Ours over that", ""], rows)


def plot(heat, problems, policies, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 5.8), layout="constrained")
    for place, problem in enumerate(problems, 1):
        ax = figure.add_subplot(2, 4, place)
        plot_regret({name: heat.play(name, problem) for name in policies}, ax)
        ax.get_legend().remove()
        ax.set(title=problem, ylim=(0, None))
        ax.locator_params("x", nbins=4)
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", choices=["defaults", "tuned"])
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--tuning-runs", type=int, default=16)
    parser.add_argument("--policies", nargs="+", choices=ENTRANTS, default=AT_DEFAULTS)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    problems = [p for p in PROBLEMS if args.data or p != "assists"]
    final = Heat(args.runs, 1000, args.data, args.device)
    print(f"On {hardware(args.device)}\n")
    if args.only != "tuned":
        defaults(final, problems, args.policies)
    if args.plot:
        plot(final, problems, args.policies, args.plot)
    if args.only != "defaults":
        tuned(Heat(args.tuning_runs, 2000, args.data, args.device), final, problems)


if __name__ == "__main__":
    main()

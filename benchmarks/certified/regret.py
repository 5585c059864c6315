"""The certified policy's regret: python -m benchmarks.certified.regret [--plot FILE]

KL-UCB plays at the same level, log t + 3 log log t. IGP-UCB and `GravesLaiTracking` have the same
kernel and norm bound.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.harness import resumed, table
from benchmarks.problems.smooth import kernel, least_norm, line, smooth
from torchkb import bandits
from torchkb.bandits import lower_bounds

RUNS = 16


def identity(X, Z):
    return X.eq(Z.mT).double()


def contests():
    """Name, problem, policies, and the lower bound's name and its function for regret / log T."""
    means = torch.linspace(0.02, 0.1, 9, dtype=torch.float64)
    policies = {"Certified": bandits.Certified(kernel=identity, norm_bound=1.0, refresh=0.5)}
    problem = bandits.Problem(line(9), means.expand(RUNS, -1), 10**6, 20)
    yield "independent", problem, policies, "Lai–Robbins", lambda: lower_bounds.lai_robbins(means)
    for name in ("middling", "rare", "high"):
        rates, norm = smooth(name, line(60), 1, seed=1)
        assumed = {"kernel": kernel, "norm_bound": 1.5 * norm.item()}
        policies = {"Certified": bandits.Certified(**assumed), "IGP-UCB": bandits.IGPUCB(**assumed)}
        if name == "high":  # where failures are rare, bound the norm of the failure rate
            failing = 1.5 * least_norm(line(60), 1 - rates).item()
            policies["Centred at 1"] = bandits.Certified(
                kernel=kernel, norm_bound=failing, center=1
            )

        def bound(rates=rates, assumed=assumed):
            return lower_bounds.graves_lai(rates[0], line(60), **assumed, tolerance=0.02)[0]

        problem = bandits.Problem(line(60), rates.expand(RUNS, -1), 20_000, 5)
        yield name, problem, policies, "Graves–Lai", bound


def play(key, policy, problem):
    def work():
        return {name: x.tolist() for name, x in vars(bandits.simulate(policy, problem)).items()}

    stored = resumed(key, work)
    return bandits.Result(**{name: torch.tensor(x) for name, x in stored.items()})


def main():
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path)
    path, rows = parser.parse_args().plot, []
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for ax, contest in zip(figure.subplots(1, 4), contests(), strict=True):
        name, problem, policies, label, bound = contest
        certified = policies["Certified"]
        tracking = bandits.GravesLaiTracking(
            kernel=certified.kernel, norm_bound=certified.norm_bound
        )
        policies = {"KL-UCB": bandits.KLUCB(loglog=3), "Tracking": tracking, **policies}
        results = {
            key: play(f"certified_regret/{name}-{key}", policy, problem)
            for key, policy in policies.items()
        }
        slope = resumed(f"certified_regret/{name}-bound", lambda: float(bound()))  # noqa: B023
        t = results["KL-UCB"].trials.double()
        ax.plot(t, slope * t.log(), "k--", label=f"{label} · log T")
        bandits.plot_regret(results, ax).set(title=name, xscale="log", xlim=(100, t[-1]))
        if label == "Graves–Lai":  # the near-best arms put the line far above any regret so far
            ax.set(yscale="log", ylim=(0.3, None))
            ax.legend(loc="upper left", bbox_to_anchor=(0, 0.88), frameon=False, fontsize=8)
        cells = [f"{r.mean[-1]:.0f} ± {r.standard_error[-1]:.0f}" for r in results.values()]
        rows.append(
            [name, f"{problem.horizon:,}", *[*cells, "", ""][:5], slope * t[-1].log().item()]
        )
    policies = ["KL-UCB", "Tracking", "Certified", "IGP-UCB", "Certified, centred at 1"]
    table(["Rates", "T", *policies, "Lower bound's slope · log T"], rows)
    if path:
        figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main()

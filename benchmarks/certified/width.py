"""Interval widths beside the sub-Gaussian bounds: python -m benchmarks.certified.width"""

import math

import torch

from benchmarks.harness import resumed, table
from benchmarks.problems.smooth import RANGES, draw, kernel, line, loss, smooth
from torchkb.confidence import AbbasiYadkoriBounds, ConfidenceSet, DMMBounds, IGPUCBBounds

DRAWS, DELTA = 20, 0.05
RIDGES = torch.logspace(-3, 6, 37).tolist()


def widths(name, total, draws=DRAWS, ridges=RIDGES):
    """Each bound's mean width over 60 arms, for each draw of f and of a uniform design."""
    arms, generator = line(60), torch.Generator().manual_seed(total)
    rates, norm = smooth(name, arms, draws)
    design = torch.randint(60, (draws, total), generator=generator)
    trials = torch.zeros_like(rates).scatter_add_(-1, design, rates.new_ones(design.shape))
    counts = draw(rates, trials, generator)

    def make(kind, **keywords):
        return kind(arms, *counts, kernel=kernel, norm_bound=1.5 * norm, delta=DELTA, **keywords)

    def width(bounds):
        lower, upper = bounds.bounds(arms)
        return (upper - lower).mean(-1)

    def tuned(ridge):
        try:
            return width(make(DMMBounds, ridge=ridge))
        except ValueError:  # with probability below delta, a ridge's set is empty
            return torch.full_like(norm, math.inf)

    # The best prior there could be knows f. It shows how much any mixture has left to gain.
    knowing = make(ConfidenceSet)
    knowing.threshold = loss(rates, *counts) - math.log(DELTA)
    found = {
        "ours": width(make(ConfidenceSet)),
        "IGP-UCB": width(make(IGPUCBBounds, horizon=total)),
        "Abbasi-Yadkori": width(make(AbbasiYadkoriBounds)),
        "DMM": width(make(DMMBounds)),
        "DMM tuned": torch.stack([tuned(ridge) for ridge in ridges]).amin(0),
        "knowing": width(knowing),
    }
    return {label: values.tolist() for label, values in found.items()}


def main():
    rows = []
    for name, (low, high) in RANGES.items():
        for total in (10**3, 10**4, 10**5):
            found = resumed(f"certified_width/{name}-{total}", lambda: widths(name, total))  # noqa: B023
            w = {label: torch.tensor(values) for label, values in found.items()}
            ratios = [(w[peer].mean() / w["ours"].mean()).item() for peer in list(w)[1:5]]
            least = [(w[peer] / w["ours"]).min().item() for peer in ("IGP-UCB", "DMM")]
            limit = (w["DMM tuned"].mean() / w["knowing"].mean()).item()
            rows.append(
                [f"{low} to {high}", total, w["ours"].mean().item(), *ratios, *least, limit]
            )
    header = ["Rates", "T", "Our width", "IGP-UCB", "Abbasi-Yadkori", "DMM", "DMM tuned"]
    table([*header, "IGP-UCB, least", "DMM, least", "DMM tuned, prior at f"], rows)


if __name__ == "__main__":
    main()

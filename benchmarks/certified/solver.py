"""The dual solver beside cvxpy with Clarabel: python -m benchmarks.certified.solver [--device cuda]

Both get the same threshold and bound 1,000 candidates on both sides, given 200 distinct points.
With --sample 0, cvxpy is not needed and only our own times are printed.
"""

import argparse

import numpy as np
import torch
from gpytorch.kernels import MaternKernel

from benchmarks.harness import fastest, hardware, table, timed
from benchmarks.problems.smooth import draw, kernel, smooth
from torchkb.confidence import ConfidenceSet

POINTS, CANDIDATES = 200, 1000


def matern():
    module = MaternKernel(nu=2.5).double().requires_grad_(False)
    module.lengthscale = 0.3
    return lambda X, Z: 0.5 + 0.5 * module.to(X.device)(X, Z).to_dense()


def measure(name, dimension, k, sample, device):
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(POINTS + CANDIDATES, dimension, dtype=torch.float64, generator=generator)
    X, candidates = points.split([POINTS, CANDIDATES])
    rates = smooth(name, X, 1)[0][0]
    S, N = draw(rates, 50, generator)
    gram = k(X, X) + 1e-10 * torch.eye(POINTS)
    B = 1.5 * float(rates @ torch.linalg.solve(gram, rates)) ** 0.5

    def make():
        return ConfidenceSet(X.to(device), S, N, kernel=k, norm_bound=B)

    def solve():
        bounds = make()
        bounds.threshold = rho
        return bounds.bounds(candidates)

    rho = make().threshold
    lower, upper = (side.cpu().numpy() for side in solve())
    ours, threshold = fastest(solve, 2, device), fastest(lambda: make().threshold, 2, device)
    if not sample:
        return [threshold, ours]

    from tests.confidence.oracle import Oracle

    # One compiled problem serves all candidates, in as few variables as the kernel's rank allows.
    oracle = Oracle(k(X, X), S[:, 0], N[:, 0], rho.cpu(), B)
    cross, variance = k(candidates, X).numpy(), k(candidates, candidates).diagonal().numpy()

    def exact(count):
        return np.array([oracle.interval(cross[j], variance[j]) for j in range(count)]).clip(0, 1)

    exact(1)
    ends, seconds = timed(lambda: exact(sample))
    theirs, width = seconds * CANDIDATES / sample, ends[:, 1] - ends[:, 0]
    outside = np.stack([ends[:, 0] - lower[:sample], upper[:sample] - ends[:, 1]]) / width
    worst = f"{outside.min():.1e}", f"{outside.sum(0).max():.2%}"
    return [threshold, ours, theirs, sample, theirs / ours, *worst]


def report(device, sample):
    cases = [
        ("RBF, 1-d", "middling", 1, kernel, sample),
        ("RBF, 1-d", "rare", 1, kernel, sample),
        ("Matérn-5/2, 2-d", "rare", 2, matern(), -(-sample // 10)),
    ]
    rows = [[label, case[0], *measure(*case, device)] for label, *case in cases]
    header = ["Kernel", "Rates", "Threshold (s)", "Solver (s)", "cvxpy (s)", "Timed on", "Ratio"]
    return table([*header, "Least outside", "Most added width"][: len(rows[0])], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sample", type=int, default=200, help="candidates that cvxpy is timed on")
    options = parser.parse_args()
    print(hardware(options.device))
    report(options.device, options.sample)

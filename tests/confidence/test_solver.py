"""The dual solver against Clarabel's primal optimum."""

import numpy as np
import pytest
import torch

from benchmarks.problems.smooth import draw, kernel, line, smooth
from tests.confidence.oracle import Oracle
from tests.helpers import points
from torchkb import ConfidenceSet
from torchkb.confidence import NormBoundError
from torchkb.confidence.arms import arm_bounds

ORACLE_ERROR = 2e-6
CASES = [
    ("middling", "identity", 0.0, 30),
    ("rare", "identity", 0.0, 300),
    ("very rare", "identity", 0.0, 100),
    ("high", "identity", 0.0, 300),
    ("high", "identity", 1.0, 3000),
    ("rare", "logit", 0.0, 300),
    ("high", "logit", 2.0, 1),
]


def setup(name, link="identity", center=0.0, trials=300, slack=1.5, **options):
    X = line(14)
    rates, norm = smooth(name, X, 1, link=link)
    S, N = draw(rates[0], trials)
    B = 0.5 if center == 1 else slack * float(norm) + center
    assumed = {"kernel": kernel, "norm_bound": B, "link": link, "center": center}
    bounds = ConfidenceSet(X, S, N, **assumed, **options)
    return bounds, Oracle(kernel(X, X), S[:, 0], N[:, 0], bounds.threshold, B, link, center)


def exact(oracle, candidates, link):
    cross = kernel(candidates.double(), line(14)).numpy()
    ends = torch.tensor([oracle.interval(row, 1.0) for row in cross], dtype=torch.float64).T
    return ends.sigmoid() if link == "logit" else ends.clamp(0, 1)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("case", CASES)
def test_bounds_end_just_outside_the_oracle(case, dtype):
    bounds, oracle = setup(*case)
    candidates = torch.cat([1.2 * points(6, 1), line(14)[:2]]).to(dtype)
    (lower, upper), (low, high) = bounds.bounds(candidates), exact(oracle, candidates, case[1])
    assert lower.dtype == upper.dtype == dtype
    assert (lower <= low + ORACLE_ERROR).all()
    assert (upper >= high - ORACLE_ERROR).all()
    assert (upper - lower <= 1.01 * (high - low)).all()


@pytest.mark.parametrize("case", CASES[1::2])
def test_a_solver_cut_short_is_wider_and_never_inside(case):
    candidates, widths = points(5, 1), []
    for steps in (0, 1, 2, 4, 50):
        torch.manual_seed(0)
        bounds, oracle = setup(*case, steps=steps)
        (lower, upper), (low, high) = bounds.bounds(candidates), exact(oracle, candidates, case[1])
        assert (lower <= low + ORACLE_ERROR).all()
        assert (upper >= high - ORACLE_ERROR).all()
        widths.append(float((upper - lower).sum()))
    assert widths == sorted(widths, reverse=True)
    assert widths[0] > widths[-1]


def test_unplayed_arms_and_per_arm_bounds_constrain_the_set():
    X = line(14)
    rates, norm = smooth("high", X, 1)
    S, N = draw(rates[0], torch.tensor([500, 0] * 7))
    bounds = ConfidenceSet(X[::2], S[::2], N[::2], kernel=kernel, norm_bound=2 * norm[0], arms=X)
    box = arm_bounds(S[:, 0], N[:, 0], 0.025 / 14)
    oracle = Oracle(kernel(X, X), S[:, 0], N[:, 0], bounds.threshold, 2 * norm, "identity", 0, *box)
    (lower, upper), (low, high) = bounds.bounds(X), exact(oracle, X, "identity")
    assert (lower <= low + ORACLE_ERROR).all()
    assert (upper >= high - ORACLE_ERROR).all()
    assert (upper - lower <= 1.01 * (high - low)).all()


def test_a_difference_matches_the_oracle_and_beats_the_two_intervals():
    bounds, oracle = setup("middling")
    a, b = line(14).new_tensor([[[0.40]], [[0.42]]])
    cross = (kernel(a, line(14)) - kernel(b, line(14)))[0].numpy()
    low, high = oracle.interval(cross, 2 - 2 * kernel(a, b).item())
    lower, upper = (end.item() for end in bounds.difference(a, b))
    assert lower <= low + ORACLE_ERROR
    assert upper >= high - ORACLE_ERROR
    assert upper - lower <= 1.01 * (high - low)
    assert upper < (bounds.upper(a) - bounds.lower(b)).item() / 2
    assert [end.item() for end in bounds.difference(a, a)] == [0, 0]


@pytest.mark.parametrize("case", [CASES[0], CASES[1], CASES[5]])
def test_the_estimator_is_the_constrained_maximum_likelihood(case):
    bounds, oracle = setup(*case, slack=1.0)
    best = torch.tensor(oracle.most_likely())
    expected = best.sigmoid() if case[1] == "logit" else best
    np.testing.assert_allclose(bounds.estimate(line(14)), expected, atol=1e-3)
    far = bounds.estimate(3 * points(50, 1) - 1)
    assert ((far >= 0) & (far <= 1)).all()


def test_a_refuted_norm_bound_names_the_smallest_that_works():
    bounds, oracle = setup("middling", trials=3000, slack=0.5)
    with pytest.raises(NormBoundError, match="smallest that they allow") as caught:
        bounds.bounds(line(3))
    assert caught.value.smallest == pytest.approx(oracle.smallest_norm(), rel=1e-4)

    torch.manual_seed(0)
    slack = 0.5 * 1.001 * caught.value.smallest / caught.value.args[0]
    lower, upper = setup("middling", trials=3000, slack=slack)[0].bounds(line(14))
    assert (lower < upper).all()


def test_the_upper_bound_has_the_gradient_of_its_values():
    bounds, X = setup("rare", tolerance=1e-8)[0], points(4, 1).requires_grad_()
    (gradient,) = torch.autograd.grad(bounds.upper(X).sum(), X)
    with torch.no_grad():
        slope = (bounds.upper(X + 1e-4) - bounds.upper(X - 1e-4)) / 2e-4
    np.testing.assert_allclose(gradient[:, 0], slope, rtol=0.01, atol=1e-4)

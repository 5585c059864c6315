"""Whatever the kernel's scale and precision and the counts, a bound is right or refused."""

import math

import pytest
import torch
from gpytorch.kernels import LinearKernel, MaternKernel, PolynomialKernel, RBFKernel
from hypothesis import event, example, given, settings
from hypothesis import strategies as st

from benchmarks.problems.smooth import draw, kernel, line
from torchkb.confidence import (
    AbbasiYadkoriBounds,
    ConfidenceSet,
    DMMBounds,
    IGPUCBBounds,
    NormBoundError,
)
from torchkb.models.data.arguments import MAX_TRIALS

KINDS = [ConfidenceSet, AbbasiYadkoriBounds, DMMBounds, IGPUCBBounds]
KERNELS = {
    "linear": lambda scale: LinearKernel(),
    "cubic": lambda scale: PolynomialKernel(3),
    "rbf": lambda scale: RBFKernel().initialize(lengthscale=0.3 * scale),
    "flat rbf": lambda scale: RBFKernel().initialize(lengthscale=30 * scale),
    "matern": lambda scale: MaternKernel(1.5).initialize(lengthscale=0.5 * scale),
}
PRECISIONS = ["float64", "float32 points", "float32 kernel", "float32 kernel, cast back"]
DELTA = 1e-4  # so that no miss in the whole test is down to chance


def as_given(module, precision):
    if "kernel" not in precision:
        return module
    dtype = torch.float64 if "cast" in precision else torch.float32
    return lambda X, Z: module(X.float(), Z.float()).to_dense().to(dtype)


def instance(name, scale, precision, n, d, trials, seed, link="identity"):
    """Arguments for a bound, and points with their true rates. The norm bound is the true norm."""
    generator = torch.Generator().manual_seed(seed)
    X = scale * torch.rand(n + 12, d, dtype=torch.float64, generator=generator)
    X = X.float() if precision == "float32 points" else X
    exact = KERNELS[name](scale).requires_grad_(False).double()(X.double()).to_dense()
    weights = torch.zeros(len(X), dtype=torch.float64)
    weights[-4:] = torch.randn(4, dtype=torch.float64, generator=generator)
    weights *= (0.45 if link == "identity" else 6) / (exact @ weights).abs().max()
    h, norm = exact @ weights, float(weights @ exact @ weights) ** 0.5
    center, rates = (0.5, 0.5 + h) if link == "identity" else (0, h.sigmoid())
    uneven = torch.rand(n, dtype=torch.float64, generator=generator) ** (8 * (seed % 2))
    counts = draw(rates[:n], (trials * uneven).ceil(), generator)
    given = as_given(KERNELS[name](scale).requires_grad_(False), precision)
    assumed = {"kernel": given, "norm_bound": 1.001 * norm, "center": center, "delta": DELTA}
    return (X[:n], *counts), assumed, X, rates


def assert_covers(bounds, X, rates):
    lower, upper = bounds.bounds(X)
    assert ((lower <= rates) & (rates <= upper)).all()
    low, high = bounds.difference(X[1:5], X[:1])
    gaps = rates[1:5] - rates[0]
    assert ((low <= gaps) & (gaps <= high)).all()
    return (upper - lower).median()


@settings(max_examples=50)
@given(
    name=st.sampled_from([*KERNELS]),
    scale=st.sampled_from([1e-4, 1.0, 30.0, 1e3, 1e6]),
    precision=st.sampled_from(PRECISIONS),
    n=st.sampled_from([1, 4, 20, 40]),
    d=st.integers(1, 3),
    trials=st.sampled_from([1, 100, 10**4, 10**7, 10**9, MAX_TRIALS]),
    seed=st.integers(0, 10**6),
    link=st.sampled_from(["identity", "identity", "logit"]),
)
@example("rbf", 1.0, "float32 kernel", 20, 1, 10**7, 0, "identity")
@example("rbf", 1.0, "float32 kernel, cast back", 4, 1, 10**9, 0, "identity")
@example("cubic", 1e3, "float64", 140, 2, 10**4, 0, "identity")
def test_every_bound_covers_or_names_the_cause(name, scale, precision, n, d, trials, seed, link):
    data, assumed, X, rates = instance(name, scale, precision, n, d, trials, seed, link)
    for kind in KINDS if link == "identity" else [ConfidenceSet]:
        options = {"link": link} if kind is ConfidenceSet else {}
        cause = ""
        try:
            assert_covers(kind(*data, **assumed, **options), X, rates)
        except ValueError as refusal:
            cause = str(refusal)
        event(f"{kind.__name__} {'refuses' if cause else 'covers'}")
        if cause and kind is not ConfidenceSet and "swamps the ridge" in cause:
            assert "kernel" in precision or trials * scale**6 >= 10**9 or trials >= 10**9
        elif cause:
            assert "kernel" in precision
            assert "float32" in cause or "not finite" in cause


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "scale", "trials", "width"), [("linear", 1e3, 10**4, 0.03), ("rbf", 1.0, 10**9, 1e-3)]
)
def test_large_inputs_and_counts_are_covered_and_not_refused(kind, name, scale, trials, width):
    for seed in (0, 2):
        data, assumed, X, rates = instance(name, scale, "float64", 20, 1, trials, seed)
        assert assert_covers(kind(*data, **assumed), X, rates) < width


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_huge_entries_of_low_rank_cost_little_width(link):
    widths = []
    for scale in (1.0, 1e8):
        data, assumed, X, rates = instance("linear", scale, "float64", 20, 2, 10**4, 0, link)
        widths.append(assert_covers(ConfidenceSet(*data, **assumed, link=link), X, rates))
    assert widths[1] < 1.3 * widths[0]


@pytest.mark.parametrize("precision", PRECISIONS[2:])
def test_a_float32_kernel_is_allowed_for_until_it_swamps_the_ridge(precision):
    data, assumed, X, rates = instance("rbf", 1.0, precision, 4, 1, 10**3, 0)
    assert assert_covers(DMMBounds(*data, **assumed), X, rates) < 0.5
    data, assumed, X, rates = instance("rbf", 1.0, precision, 4, 1, 10**7, 0)
    with pytest.raises(ValueError, match="Compute the kernel in float64"):
        DMMBounds(*data, **assumed).bounds(X)
    assert assert_covers(ConfidenceSet(*data, **assumed), X[:5], rates[:5]) < 0.01


def test_whole_numbers_are_not_taken_for_float32():
    X = torch.arange(50.0, 1050, 50).double().unsqueeze(-1) + 1
    rates = X[:, 0] / 2000
    bounds = DMMBounds(X, *draw(rates, 10**4), kernel=lambda A, B: A @ B.T, norm_bound=1e-3)
    assert assert_covers(bounds, X, rates) < 0.02


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "broken", [lambda X, Z: kernel(X, Z) + 0.1 * (X > Z.T), lambda X, Z: 1.0 * (kernel(X, Z) > 0.6)]
)
def test_a_function_that_is_no_kernel_is_refused(kind, broken):
    with pytest.raises(ValueError, match="symmetric and positive semi-definite"):
        kind(line(9), [3] * 9, 10, kernel=broken, norm_bound=2).bounds(line(3))


def test_a_kernel_may_be_undefined_at_the_origin():
    def tanimoto(X, Z):
        return X @ Z.T / (X.sum(-1, keepdim=True) + Z.sum(-1) - X @ Z.T)

    X = [[1, 0, 1], [0, 1, 1], [1, 1, 0]]
    lower, upper = ConfidenceSet(X, [100, 500, 300], 1000, kernel=tanimoto, norm_bound=1).bounds(X)
    assert 0.05 < lower[0] < 0.1 < upper[0] < 0.16


@pytest.mark.parametrize("kind", [DMMBounds, ConfidenceSet])
def test_no_interval_is_inverted_where_the_norm_bound_is_barely_refuted(kind):
    data, assumed, X, _ = instance("rbf", 1.0, "float64", 20, 1, 10**4, 0)
    with pytest.raises(NormBoundError) as caught:
        kind(*data, **assumed | {"norm_bound": 0.01}).bounds(X)
    answered = 0
    for above in (1e-9, 1e-7, 1e-5, 1e-3):
        bounds = kind(*data, **assumed | {"norm_bound": caught.value.smallest * math.exp(above)})
        try:
            ends = bounds.bounds(X), bounds.difference(X, X[:1])
        except NormBoundError:
            continue
        answered += 1
        assert all((lower <= upper).all() for lower, upper in ends)
    assert answered

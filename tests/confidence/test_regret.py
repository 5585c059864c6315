"""The running certificate of the regret."""

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.problems.smooth import draw, kernel, line, smooth
from tests.confidence.oracle import Oracle
from tests.helpers import double
from torchkb import ConfidenceSet
from torchkb.confidence.regret import Counts, KernelBounds, certify, kernel_bounds, least_expected

ARMS = line(12)


@given(st.integers(0, 12), st.floats(0, 1), st.floats(1e-9, 0.9))
def test_the_least_expected_successes_are_where_a_supermartingale_reaches_its_limit(
    digits, rate, delta
):
    trials = 10**digits
    successes = round(rate * trials)
    found = least_expected(double(successes), double(trials), delta).item()
    with mpmath.workdps(40):
        mean = mpmath.mpf(found) / trials
        slopes = {j: mpmath.mpf(2) ** (2 - j) for j in range(1, 25)}
        excess = max(
            eta * successes
            - trials * mpmath.log(1 + mean * mpmath.expm1(eta))
            - mpmath.log(j * (j + 1) / delta)
            for j, eta in slopes.items()
        )
    assert excess < 1e-6
    assert found == 0 or excess > -1e-6


@pytest.mark.parametrize("high", [0.05, 0.9])
def test_it_misses_in_at_most_delta_of_adaptive_runs(high):
    """After good luck the rate drops, to keep that luck for as long as it can."""
    successes, expected, delta = torch.zeros(1000).double(), torch.zeros(1000).double(), 0.2
    missed = torch.zeros(1000, dtype=torch.bool)
    for trials in range(1, 301):
        rate = torch.where(successes > expected + 5, high / 10, high).double()
        successes, expected = successes + rate.bernoulli(), expected + rate
        missed |= least_expected(successes, double(trials), delta) > expected
    assert 0 < missed.double().mean() <= delta


def design(name, runs=1, link="identity"):
    """Rates, their norms, and counts with most trials near the best arm."""
    rates, norms = smooth(name, ARMS, runs, link=link)
    trials = (2000 / (1 + rates.argsort(descending=True).argsort()) ** 2).round().double()
    return rates, norms, draw(rates, trials)[0].squeeze(-1), trials


def regret_against(rates, trials):
    return trials.sum(-1, keepdim=True) * rates - (trials * rates).sum(-1, keepdim=True)


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize(("name", "center"), [("middling", 0.5), ("rare", 0.0)])
def test_the_joint_bound_is_the_conic_solvers(name, center, maximize):
    _, norm, S, N = design(name)
    B, gram, sign = 1.5 * float(norm), kernel(ARMS, ARMS), 1 if maximize else -1
    assumed = {"kernel": kernel, "norm_bound": B, "center": center, "tolerance": 1e-4}
    confidence = ConfidenceSet(ARMS, S[0], N[0], **assumed)
    oracle = Oracle(gram, S[0], N[0], confidence.threshold, B, center=center)
    weights = sign * (torch.eye(12) - N / N.sum())
    exact = double([oracle.reach((w @ gram).numpy(), w @ gram @ w) for w in weights])
    excess = confidence.regret(ARMS, N, maximize)[0] / N.sum() - exact
    assert excess.min() > -2e-6
    assert excess.max() < 1e-3 * exact.max()


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("link", ["identity", "logit"])
@pytest.mark.parametrize("name", ["middling", "rare", "high"])
def test_the_certificate_holds_with_later_trials_and_unknown_outcomes(name, link, maximize):
    rates, norms, S, N = design(name, 4, link)
    assumed = {"kernel": kernel, "norm_bound": norms, "link": link, "delta": 0.05}
    bounds = kernel_bounds(ARMS, S, N, maximize=maximize, **assumed)
    wanted, S = (rates, S) if maximize else (1 - rates, N - S)
    later = torch.zeros_like(N).scatter(-1, wanted.argmin(-1, keepdim=True), 10**5)
    won = draw(wanted, later)[0].squeeze(-1)
    before, pending = Counts(S, N - S, N), Counts(S, N - S, N + later)
    told, highest = Counts(S + won, N + later - S - won, N + later), []
    for counts in (before, told, pending):
        certificate = certify(counts, bounds, 0.05)
        assert (certificate.upper >= wanted).all()
        assert (certificate.regret >= regret_against(wanted, counts.trials)).all()
        highest.append(certificate.regret.amax(-1))
    assert (torch.stack(highest).diff(dim=0) > 0).all()


def test_the_kernel_its_differences_and_the_counts_each_tighten_it():
    _, norms, S, N = design("middling", 8)
    counts = Counts(S, N - S, N)
    bounds = kernel_bounds(ARMS, S, N, kernel=kernel, norm_bound=1.5 * norms, delta=0.05)
    no_differences = bounds._replace(regret=bounds.regret + torch.inf)
    full, without_differences, without_kernel = (
        certify(counts, one, 0.05).regret.amax(-1).mean()
        for one in (bounds, no_differences, KernelBounds.trivial(N))
    )
    assert full < without_differences < without_kernel < (N.sum(-1) - S.sum(-1)).mean() * 1.1


def test_playing_the_only_good_arm_certifies_a_regret_that_does_not_grow():
    counts = Counts(double([[9e5, 10]]), double([[1e5, 90]]), double([[1e6, 100]]))
    certificate = certify(counts, KernelBounds.trivial(counts.trials), 0.05)
    assert 80 < certificate.regret.max() < 100

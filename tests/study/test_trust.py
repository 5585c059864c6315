"""Experiments that are not one smooth, steady surface, and the answer given a start."""

import warnings

import numpy as np
import pytest
import torch
from scipy.special import expit
from torch.nn.functional import logsigmoid
from torch.testing import assert_close

from tests.helpers import double, elliptical_slice, from_posterior, line
from torchkb import Choice, Real, Study, ThompsonSampling
from torchkb.engine import model_choice
from torchkb.engine.results import Results
from torchkb.models.data.layout import Number
from torchkb.models.data.points import Points
from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.prior.effects.batches import BatchEffect
from torchkb.models.prior.effects.drift import Drift
from torchkb.models.prior.effects.intercept import Intercept
from torchkb.models.prior.effects.main_effects import MainEffects
from torchkb.models.prior.effects.rows import RowEffect
from torchkb.models.prior.hyperpriors import LogNormal
from torchkb.models.prior.specification import Specification
from torchkb.study import ModelWarning, StorageError

LINE = {"x": Real(0, 1)}
PLANE = {"a": Real(0, 1), "b": Real(0, 1)}


def kinds(study):
    return [finding.kind for finding in study.check()]


def loop(study, rate, rounds, trials, q=1, seed=0):
    random = np.random.default_rng(seed)
    for time in range(rounds):
        asked = study.ask(q, trials)
        study.tell(asked, [random.binomial(trials, rate(s, time)) for s in asked])
    return study


@pytest.mark.parametrize("trials", [10**4, 10**6])
def test_a_step_between_neighbours_does_not_invent_a_peak(trials):
    study, rates = Study(LINE), {0.1: 0.3, 0.3: 0.4, 0.5: 0.45, 0.501: 0.55, 0.7: 0.4, 0.9: 0.3}
    study.tell([{"x": x} for x in rates], [round(trials * r) for r in rates.values()], trials)
    assert study.best().mean == pytest.approx(0.5, abs=0.04)
    assert study.best().upper < 0.65


@pytest.mark.parametrize("table", [False, True])
def test_the_interval_is_for_the_rate_without_each_runs_noise(table):
    covered = 0
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = random.random((30, 2))
        study = Study(candidates={"a": X[:, 0], "b": X[:, 1]}) if table else Study(PLANE)
        X = np.tile(X, (2, 1)) if table else X  # only a repeat tells noise from a row's own effect
        logits = 1 - 3 * ((X - 0.4) ** 2).sum(-1) + random.normal(0, 0.3, len(X))
        study.tell([{"a": a, "b": b} for a, b in X], random.binomial(1000, expit(logits)), 1000)
        best = study.best()
        truth = expit(1 - 3 * sum((x - 0.4) ** 2 for x in best.params.values()))
        covered += best.lower < truth < best.upper
        assert best.upper - best.lower < 0.25
    assert covered >= 7


@pytest.mark.parametrize("seed", range(3))
def test_a_shift_that_a_batch_shares_favours_no_setting(seed, tmp_path):
    rates = np.random.default_rng(seed).permutation([*np.linspace(0.058, 0.066, 7), 0.075])
    study = Study(candidates={"page": [*"abcdefgh"]}, seed=seed, storage=tmp_path / "s.db")
    loop(study, lambda s, time: rates[s.index] / (1 + time % 2), 10, 5000, q=4, seed=seed)
    assert study.best().index == rates.argmax()
    assert [(f.kind, f.allowed_for) for f in study.check()] == [("batches", True)]
    with pytest.warns(ModelWarning, match="steady, independent trials.*asked together"):
        study.certify_best()
    study.ask()
    assert Study(storage=tmp_path / "s.db").best() == study.best()


def test_drift_is_followed_and_named():
    def rate(setting, time):
        return 0.1 + 0.7 * np.exp(-((setting.params["x"] - 0.3 - time / 150) ** 2) / 0.06)

    study = loop(Study(LINE, seed=0), rate, 60, 40)
    with pytest.warns(ModelWarning, match="rates drift"):
        best = study.best()
    assert best.lower < rate(best, 60) < best.upper


def test_a_mistyped_result_is_named():
    study = loop(Study(candidates={"arm": [*"ab"]}, seed=0), lambda s, time: 0.3, 30, 200)
    study.tell({"arm": "b"}, 160, 200)
    assert "{'arm': 'b'}" in study.check()[-1]
    assert kinds(study)[-1] == "outlier"


@pytest.mark.parametrize(("q", "trials", "rate"), [(1, 1, 0.5), (4, 100, 0.3), (1, 20, 0.005)])
def test_steady_trials_raise_no_alarm(q, trials, rate):
    study = loop(
        Study(PLANE, seed=0), lambda s, time: rate * (1 + s.params["a"]) / 2, 48 // q, trials, q
    )
    with warnings.catch_warnings(action="error", category=ModelWarning):
        study.best()
    assert {*kinds(study)} <= {"edge"}  # The rate does rise to the end of the range.


def test_there_is_no_certainty_while_a_row_with_meaningless_columns_is_untried():
    random = np.random.default_rng(0)
    rates, study = expit(random.normal(-4.3, 0.6, 25)), Study(candidates=random.random((25, 2)))
    study.tell([*range(15)] * 2, random.binomial(5000, np.tile(rates[:15], 2)), 5000)
    assert study.probability_best(0.002) < 0.8
    assert max(s.index for s in study.ask(4, 500)) >= 15


def disturbed():
    times, X = torch.tensor([0, 0, 3, 3, 6, 6]), double([0.1, 0.5, 0.5, 0.9, 0.1, 0.9])[:, None]
    counts, half = (double([2, 4, 6, 5, 3, 4]), double([8] * 6)), LogNormal(0.5, 1)
    main = MainEffects(half)
    effects = Intercept(), main, RowEffect(half), BatchEffect(half), Drift(main, half, half)
    specification = Specification((Number(),), effects, Binomial())
    return model_choice.build(specification, Results(X, *counts, times, times)), X, times, counts


def test_the_disturbed_model_agrees_with_mcmc_on_its_parts():
    model, _, times, (S, N) = disturbed()
    grid, places, steps = double([0.1, 0.5, 0.9, 0.3])[:, None], [0, 1, 1, 2, 0, 2], times // 3
    main = model.covar_module.requires_grad_(False).steady_terms()[1]
    shape, near = (
        main.against(Points(grid))(Points(grid)),
        (-6 * (line(3) - line(3).T).abs() / 7).exp(),
    )
    smooth, movement = 6.5**2 + shape + torch.eye(4) / 4, torch.kron(near, shape / 4)
    shifts = near / 4, torch.eye(3) / 4

    def latents(draws):
        """On the grid at each time, and what each result met."""
        steady, moved, drift, batches = draws.split([4, 12, 3, 3], -1)
        g = (main.mean(Points(grid)) + steady)[:, None] + moved.view(-1, 3, 4) + drift[..., None]
        return g, g[:, steps, places] + batches[:, steps]

    def likelihood(draws):
        met = latents(draws)[1]
        return (S * logsigmoid(met) + (N - S) * logsigmoid(-met)).sum(-1)

    draws = elliptical_slice(torch.block_diag(smooth, movement, *shifts), likelihood)
    mean, lower, upper = from_posterior(model, grid, coverage=0.9)
    rates = latents(draws)[0][:, -1].sigmoid()
    assert_close(mean, rates.mean(0), atol=0.02, rtol=0)
    inside = ((lower < rates) & (rates < upper)).double().mean(0)
    assert_close(inside, torch.full_like(inside, 0.9), atol=0.035, rtol=0)


def test_thompson_draws_follow_the_disturbed_model():
    model, x = disturbed()[0], double([[[0.1]], [[0.3]]])
    draws = torch.stack([ThompsonSampling(model, seed=seed)(x) for seed in range(300)]).logit()
    latent = model.latent_posterior(x)
    errors = (draws.mean(0) - latent.mean.flatten()) / (latent.variance.flatten() / 300).sqrt()
    assert errors.abs().max() < 3.5
    assert_close(draws.var(0), latent.variance.flatten(), atol=0, rtol=0.3)


START = {"gain": 0.3, "mode": "b"}
TUNED = {"gain": Real(0.01, 7, log=True), "mode": Choice([*"abc"])}


def test_the_start_is_tried_first_kept_until_beaten_and_stored(tmp_path):
    study = Study(TUNED, start=START, storage=tmp_path / "s.db", maximize=False)
    first, other = study.ask(2, trials=50)
    assert first.params == START
    study.tell([first, other], [25, 24])
    assert (study.best().params, study.improvement()) == (START, (0, 0, 0, 0))

    again = Study(storage=tmp_path / "s.db")
    again.tell([START, other.params] * 3, [500, 300] * 3, 1000)
    gain = again.improvement()
    assert gain.lower < 0.2 < gain.upper < 0.35
    assert gain.probability > 0.99
    assert again.improvement(than=again.best()).mean == 0
    with pytest.raises(StorageError, match="start="):
        Study(TUNED, start=other.params, storage=tmp_path / "s.db")


def test_an_improvement_matches_independent_beta_posteriors():
    study, random = Study(candidates={"arm": [*"ab"]}, start={"arm": "b"}), np.random.default_rng(0)
    study.tell([0, 1], [620, 580], 1000)
    gains = random.beta(620, 380, 10**6) - random.beta(580, 420, 10**6)
    expected = gains.mean(), *np.quantile(gains, [0.05, 0.95]), (gains > 0).mean()
    assert study.improvement(coverage=0.9) == pytest.approx(expected, abs=0.003)


def test_a_start_is_checked_and_is_needed_for_an_improvement():
    with pytest.raises(ValueError, match="In start: 'gain' must be"):
        Study(TUNED, start=START | {"gain": 9})
    with pytest.raises(ValueError, match="pass than="):
        Study(LINE).improvement()


@pytest.mark.parametrize("seed", range(3))
def test_an_outlying_row_is_found_though_the_others_look_smooth(seed):
    random = np.random.default_rng(seed)
    X = random.random((25, 2))
    rates = 0.037 * np.exp(-4 * ((X - 0.4) ** 2).sum(-1))
    rates[outlier := rates.argmin()] = 0.077
    study = loop(Study(candidates=X, seed=seed), lambda s, time: rates[s.index], 70, 500, seed=seed)
    assert study.best().index == outlier

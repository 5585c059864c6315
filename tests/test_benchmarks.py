"""The benchmarks' own machinery: saved results, problems and peers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks import harness
from benchmarks.peers import answers, clop, logistic
from benchmarks.problems.boxes import FAMILIES, Coin, Problem, draw_problem, draw_start, shortfall
from benchmarks.search import box_tables, boxes
from benchmarks.search.box_runs import Run

JOB = """
import sys
from pathlib import Path

from benchmarks import helper
from benchmarks.harness import resumed

label, *edited = sys.argv[1:]
for name in edited:
    Path(name).write_text("# edited during the run")
print(resumed("all", lambda: label), resumed("narrow", lambda: label, ["benchmarks.helper"]))
"""


@pytest.fixture
def checkout(tmp_path):
    """A tiny project round the real harness. An empty torch.py makes it start quickly."""
    root = tmp_path / "checkout"
    empty = "torch torchkb/__init__ torchkb/models/gp"
    empty += " benchmarks/__init__ benchmarks/helper benchmarks/unused"
    for name in empty.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.py").touch()
    shutil.copy(harness.__file__, root / "benchmarks")
    (root / "benchmarks/job.py").write_text(JOB)
    return root


def run_job(root, *arguments):
    """The labels of the runs that made the job's two results."""
    variables = {"PYTHONPATH": str(root), "TORCHKB_RESULTS": str(root.parent / "results")}
    command = [sys.executable, "-B", "-m", "benchmarks.job", *arguments]
    return subprocess.check_output(command, cwd=root, env=os.environ | variables, text=True).split()


@pytest.mark.parametrize(
    ("edited", "labels"),
    [
        ("torchkb/models/gp.py", ["new", "old"]),
        ("benchmarks/job.py", ["new", "old"]),
        ("benchmarks/helper.py", ["new", "new"]),
        ("benchmarks/unused.py", ["old", "old"]),
    ],
)
def test_a_result_is_made_again_when_its_source_changes(checkout, edited, labels):
    run_job(checkout, "old")
    with open(checkout / edited, "a") as file:
        file.write("# changed")
    assert run_job(checkout, "new") == labels


def test_an_edit_during_a_run_does_not_take_its_results(checkout):
    before = shutil.copytree(checkout, checkout.with_name("before"))
    run_job(checkout, "old", "torchkb/models/gp.py", "benchmarks/helper.py")
    assert run_job(checkout, "new") == ["new", "new"]
    assert run_job(before, "again") == ["old", "old"]  # Another checkout shares the folder.


def test_a_write_that_is_cut_short_leaves_no_result(tmp_path, monkeypatch):
    def write_half(path, text):
        path.write_bytes(text[: len(text) // 2].encode())
        raise KeyboardInterrupt

    monkeypatch.setattr(harness, "RESULTS", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", write_half)
        with pytest.raises(KeyboardInterrupt):
            harness.resumed("a/b", lambda: [1, 2, 3])
    assert harness.resumed("a/b", lambda: [4]) == [4]


def test_a_misspelt_source_is_refused():
    with pytest.raises(ValueError, match="harnes'"):
        harness.result_path("key", ["benchmarks.harnes"])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_reaches_its_best_rate_and_no_more(family):
    problem = draw_problem(family, seed=1)
    assert family.endswith(str(problem.dim))
    found = optimize.differential_evolution(
        lambda x: -problem.rate(x.T),
        [(0, 1)] * problem.dim,
        strategy="randtobest1bin",
        popsize=400 // problem.dim,
        tol=1e-5,
        seed=0,
        updating="deferred",
        vectorized=True,
    )
    assert -1e-4 < shortfall(problem, found.x) < 1e-3
    anywhere = np.random.default_rng(1).random((20_000, problem.dim))
    assert problem.rate(anywhere).min() >= 0
    assert shortfall(problem, anywhere) == pytest.approx(1, abs=0.05)


def test_a_start_is_in_the_box_and_eleven_elo_short():
    for seed in range(20):
        problem = draw_problem("engine12", seed)
        start = draw_start(problem, seed)
        assert ((start >= 0) & (start <= 1)).all()
        elo = [-400 * np.log10(1 / rate - 1) for rate in (problem.best, problem.rate(start))]
        assert elo[0] - elo[1] == pytest.approx(11)


def test_no_method_may_leave_the_box_or_overspend():
    coin = Coin(draw_problem("needle2", 0)._replace(decisions=1), seed=0)
    with pytest.raises(ValueError, match="outside"):
        coin.play([0.5, 1.01])
    coin.play([0.5, 1])
    with pytest.raises(ValueError, match="spent"):
        coin.play([0.5, 1])


@pytest.mark.parametrize("count", [8, 60])  # Fewer results than terms, and more.
def test_the_logistic_fit_is_scikit_learns(count):
    rng = np.random.default_rng(0)
    terms, weights = logistic.monomials(rng.random((count, 4))), rng.uniform(0.1, 3, count)
    won = rng.random(count) < 0.5
    reference = LogisticRegression(C=100, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    reference.fit(terms, won, sample_weight=weights)
    found = logistic.fit(terms, weights * won, weights, variance=100)
    assert found == pytest.approx(reference.coef_[0], abs=1e-3)


def test_clop_draws_settings_in_proportion_to_their_weight():
    rng = np.random.default_rng(0)
    cuts = np.array([[0.0], [2], [-4]])  # exp(2u - 4u²) is normal, and u = 2x - 1.
    mean, spread = 5 / 8, 32**-0.5
    law = stats.truncnorm(-mean / spread, (1 - mean) / spread, mean, spread)
    assert stats.kstest(clop.sample(rng.random((2000, 1)), cuts, rng)[:, 0], law.cdf).pvalue > 0.01


def test_the_regression_gradient_is_that_of_its_loss():
    rng = np.random.default_rng(0)
    data, scales = (rng.random((20, 3)), rng.normal(size=20)), rng.normal(size=5)
    numeric = optimize.approx_fprime(scales, lambda s: answers.gp_loss(s, *data)[0])
    assert answers.gp_loss(scales, *data)[1] == pytest.approx(numeric, abs=1e-4)


def hill(decisions):
    """An easy problem, whose top is away from the centre."""

    def rate(x):
        return expit(1 - 12 * ((x - [0.75, 0.25]) ** 2).sum(-1))

    return Problem(rate, expit(1), dim=2, trials=200, decisions=decisions)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in boxes.PEERS if name != "centre"])
def test_a_peer_spends_its_decisions_and_climbs_an_easy_hill(name):
    problem = hill(decisions=14 if name in ("optuna-gp", "botorch-nei") else 60)
    coin, (search, options, _) = Coin(problem, seed=0), boxes.PEERS[name]
    assert shortfall(problem, search(coin, 0, **options)) < 0.2
    assert len(coin.settings) == problem.decisions


@pytest.mark.parametrize("rule", [rule for rule in answers.RULES if rule != "late-mean"])
def test_a_rule_finds_the_hill_in_random_settings(rule):
    problem = hill(decisions=100)
    coin = Coin(problem, seed=0)
    settings = np.random.default_rng(0).random((100, 2))
    successes = np.array([coin.play(setting) for setting in settings])
    assert shortfall(problem, answers.RULES[rule](settings, successes, coin.trials)) < 0.05


def test_a_peer_with_fewer_seeds_is_compared_on_those_alone(capsys):
    easy, hard = cases = [("bowl4", 0), ("bowl4", 1)]
    scores = {
        "ours": {easy: (0.1, 0.1, 1), hard: (0.5, 0.5, 1)},
        "quick": {easy: (0.4, 0.4, 1), hard: (0.8, 0.8, 1)},
        "slow": {easy: (0.2, 0.2, 1)},
    }
    box_tables.print_families(scores, cases, ["ours"])
    assert "| bowl4 | 0.300 | 0.600 | 0.600 | 0.5 |" in capsys.readouterr().out
    box_tables.print_unfinished(scores, cases)
    assert "| Regret | 0.1 | 0.4 | 0.2 |" in capsys.readouterr().out


def test_two_parts_share_a_benchmark_and_a_rerun_searches_nothing(tmp_path, monkeypatch, capsys):
    def searched(*more):
        boxes.main(["--methods", "spsa", "--families", "bowl4", "edge6", "--seeds", "0:2", *more])
        return {line for line in capsys.readouterr().out.splitlines() if "regret=" in line}

    monkeypatch.setattr(harness, "RESULTS", tmp_path)
    assert not searched("--report")
    assert len(searched("--part", "1/2")) == len(searched("--part", "2/2")) == 2
    assert not searched()


def test_the_seeds_of_a_loop_run_as_one_batch(tmp_path, monkeypatch):
    def short(rng):
        return bowl(rng)._replace(decisions=10, trials=100)

    bowl = FAMILIES["bowl4"]
    monkeypatch.setattr(harness, "RESULTS", tmp_path)
    monkeypatch.setitem(FAMILIES, "bowl4", short)
    boxes.main(["--methods", "loop-klucb", "--families", "bowl4", "--seeds", "0:3"])
    runs = [Run(boxes.LOOPS["loop-klucb"], "bowl4", seed) for seed in range(3)]
    _, shortfalls, seconds = zip(*(run.scores() for run in runs), strict=True)
    assert len(set(seconds)) == 1
    assert max(shortfalls) < 0.6


def test_gains_are_measured_from_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "RESULTS", tmp_path)
    still = boxes.PEERS_FROM_START["spsa"]._replace(options={"gain": 0})
    assert box_tables.elo_gain(Run(still, "engine12", 0, from_start=True)) == pytest.approx(0)
    tuned = boxes.PEERS_FROM_START["spsa-tuned"]
    assert 1 < box_tables.elo_gain(Run(tuned, "engine12", 0, from_start=True)) < 11


def test_only_our_methods_depend_on_the_library():
    assert all("torchkb" in method.sources for method in boxes.OURS.values())
    assert not any("torchkb" in method.sources for method in boxes.PEERS.values())
    peers = Path(answers.__file__).parent.glob("*.py")
    assert not any("from torchkb" in path.read_text() for path in peers)

"""`optimize` in one thread, in pools and on a Dask cluster."""

import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import dask
import pytest
from distributed import Client, LocalCluster

from torchkb import Real, Study
from torchkb.study.optimize.runner import Runner

HANG = 300  # seconds, after which a wait for an event counts as a hang
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None}
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def study():
    return Study({"x": Real(0, 1)}, seed=0)


@pytest.fixture(autouse=True)
def _interruptible():
    """A shell starts background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def statuses(study):
    return [record.status for record in study.history]


def test_an_exception_is_an_error_and_not_a_failure(study):
    calls = itertools.count()
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        study.optimize(lambda params: 1 / (next(calls) % 3) > 0, 4, progress=False)
    assert statuses(study) == ["error", "done", "done"] * 2
    assert study.history[0].error.startswith("ZeroDivisionError")
    assert study.best().mean > 0.7


@pytest.mark.filterwarnings("ignore:The objective raised")
def test_a_broken_objective_stops_the_run(study):
    with pytest.raises(KeyError):
        study.optimize(lambda params: params["y"], 100, max_errors=3, progress=False)
    with pytest.raises(ValueError, match=r"must return a bool, not 0\.7"):
        study.optimize(lambda params: 0.7, 100, progress=False)
    assert statuses(study) == ["error"] * 4


def test_ctrl_c_loses_nothing_and_the_run_resumes(study):
    calls = itertools.count(1)

    def objective(params):
        if next(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return True

    with pytest.raises(KeyboardInterrupt):
        study.optimize(objective, 5, progress=False)
    assert statuses(study) == ["done", "done", "pending"]
    study.optimize(objective, 5, progress=False)
    assert statuses(study) == ["done"] * 5


def test_ctrl_c_waits_for_the_calls_under_way(study, monkeypatch):
    together = threading.Barrier(3, lambda: os.kill(os.getpid(), signal.SIGINT))
    is_waiting, finished = threading.Event(), Runner._finished

    def announced(runner):
        """Calls end only once the runner has begun to wait for them after the interrupt."""
        done = finished(runner)
        if isinstance(sys.exception(), KeyboardInterrupt):
            is_waiting.set()
        return done

    def objective(params):
        together.wait(HANG)
        return is_waiting.wait(HANG)

    monkeypatch.setattr(Runner, "_finished", announced)
    with ThreadPoolExecutor(3) as pool, pytest.raises(KeyboardInterrupt):
        study.optimize(objective, 100, pool, progress=False)
    assert [(r.status, r.successes) for r in study.history] == [("done", 1)] * 3


def test_a_slow_call_holds_up_no_other(study):
    calls, others_done = itertools.count(), threading.Event()

    def objective(params):
        if (number := next(calls)) == 7:
            others_done.set()
        return others_done.wait(HANG) if number == 0 else False

    with ThreadPoolExecutor(2) as pool:
        study.optimize(objective, 8, pool, progress=False)
    assert sum(record.successes for record in study.history) == 1


@pytest.mark.filterwarnings("ignore:The objective raised")
def test_quick_errors_between_slow_results_are_not_in_a_row(study):
    calls = itertools.count()

    def fail():
        raise OverflowError

    class EveryOtherCallFails(ThreadPoolExecutor):
        def submit(self, call):
            return super().submit(fail if next(calls) in (0, 2, 4, 6) else call)

    def objective(params):
        deadline = time.monotonic() + HANG
        while statuses(study).count("error") < 4 and time.monotonic() < deadline:
            time.sleep(0.05)
        return True

    with EveryOtherCallFails(8) as pool:
        study.optimize(objective, 8, pool, max_errors=4, progress=False)
    assert statuses(study).count("error") == 4


def coin(params, seed):
    return random.Random(seed).random() < 0.5


def test_each_call_can_have_its_own_seed(study):
    with ProcessPoolExecutor(4, FORK) as pool:
        study.optimize(coin, 30, pool, progress=False)
    assert 8 <= sum(record.successes for record in study.history) <= 22

    def seeds(study_seed):
        seen, other = [], Study({"x": Real(0, 1)}, context={"y": Real(0, 1)}, seed=study_seed)

        def objective(params, context, *, seed):
            seen.append(seed)
            return True

        other.optimize(objective, 3, contexts=[{"y": 0}], progress=False)
        return seen

    assert seeds(0) == seeds(0)
    assert len({*seeds(0), *seeds(1)}) == 6
    study.optimize(lambda params, seed=7: seed == 7, 31, progress=False)
    assert study.history[-1].successes == 1


def killer(together):
    """It logs every start. The first setting kills its worker once `together` calls have begun."""

    def objective(folder, params, seed):
        is_before_the_death = not (folder / "died").exists()
        with open(folder / "starts", "a") as log:
            log.write(f"{params['x']}\n")
        if params["x"] == 0.5:
            while len((folder / "starts").read_text().split()) < together:
                time.sleep(0.05)
            (folder / "died").touch()
            os._exit(1)
        if is_before_the_death:
            time.sleep(HANG)  # The death ends this call too.
        return True

    return objective


def killing(folder, params, seed):
    return killer(together=3)(folder, params, seed)


def assert_only_the_killer_is_an_error(study, folder):
    first, *others = study.history
    assert (first.params["x"], first.status, first.attempts) == (0.5, "error", 2)
    assert {record.status for record in others} == {"done"}
    recorded = Counter(r.params["x"] for r in study.history for _ in range(r.attempts))
    assert Counter(map(float, (folder / "starts").read_text().split())) == recorded
    assert max(recorded.values()) == 2


@pytest.mark.filterwarnings("ignore:The objective raised")
def test_a_process_that_dies_costs_only_its_own_trial(study, tmp_path):
    with ProcessPoolExecutor(3, FORK) as pool, pytest.warns(RuntimeWarning, match="worker died"):
        study.optimize(partial(killing, tmp_path), 4, pool, progress=False)
    assert_only_the_killer_is_an_error(study, tmp_path)


@pytest.mark.filterwarnings("ignore:The objective raised")
def test_a_dask_worker_that_dies_runs_no_trial_again_unrecorded(study, tmp_path):
    with (
        # Dask gives up a worker that is away 15 s after a death, as it may be on a busy machine.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=1, threads_per_worker=2, **LOOPBACK) as cluster,
        Client(cluster) as client,
        pytest.warns(RuntimeWarning, match="worker died"),
    ):
        study.optimize(partial(killer(together=2), tmp_path), 4, client, progress=False)
    assert_only_the_killer_is_an_error(study, tmp_path)


def test_a_dask_cluster_that_starts_empty_is_filled_with_calls_of_different_seeds(study, tmp_path):
    def objective(params, seed):
        (tmp_path / str(seed)).touch()
        deadline = time.monotonic() + HANG
        while len(list(tmp_path.iterdir())) < 4 and time.monotonic() < deadline:
            time.sleep(0.05)
        return time.monotonic() < deadline

    options = {"n_workers": 0, "threads_per_worker": 4, **LOOPBACK}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        study.optimize(objective, 4, client, progress=False)
    assert [record.successes for record in study.history] == [1] * 4


SPAWNED = """
import multiprocessing, os, pathlib, signal, time
from concurrent.futures import ProcessPoolExecutor

def objective(params, seed):
    pathlib.Path(f"{seed}.begun").touch()
    while len(list(pathlib.Path().glob("*.begun"))) < 2:
        time.sleep(0.05)
    if params["x"] == 0.5:
        os.killpg(0, signal.SIGINT)  # as a terminal does, to this script's own group
        pathlib.Path("interrupted").touch()
    while not pathlib.Path("interrupted").exists():
        time.sleep(0.05)
    return True

if __name__ == "__main__":
    from torchkb import Real, Study

    signal.signal(signal.SIGINT, signal.default_int_handler)
    study = Study({"x": Real(0, 1)}, seed=0)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        try:
            study.optimize(objective, 100, pool, progress=False)
        except KeyboardInterrupt:
            print(*(record.status for record in study.history))
"""


def test_ctrl_c_in_a_terminal_loses_no_call_of_a_spawned_pool(tmp_path):
    (tmp_path / "run.py").write_text(SPAWNED)
    options = {"capture_output": True, "text": True, "start_new_session": True, "timeout": HANG}
    done = subprocess.run([sys.executable, "run.py"], cwd=tmp_path, **options)
    assert done.stdout.split() == ["done", "done"], done.stderr

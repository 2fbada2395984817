"""These tests check that several devices and a Dask cluster give the same trials as one CPU."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from small_sweep import PROBLEM, TRIALS, assert_same, in_new_process, sweep

import seldojax as sj
from seldojax.experiments.plan import make_plan
from seldojax.experiments.population import make_population
from seldojax.experiments.settings import read_settings
from seldojax.experiments.trials import block_width
from seldojax.experiments.workers import Workers
from seldojax.problems import tutorial

FOUR_DEVICES = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
# Test rows that the devices share unevenly, scored by their moments and directly.
METRICS = "{'MAE': lambda t, d: tutorial.squared_errors(t, d) ** 0.5}"


@pytest.fixture(scope="module")
def reference():
    return sweep(replace(PROBLEM, metrics=eval(METRICS, {"tutorial": tutorial})))


@pytest.mark.slow
def test_four_devices_give_the_same_trials(reference, tmp_path):
    code = f"sweep(replace(PROBLEM, metrics={METRICS}), out={str(tmp_path)!r}, log=print)"
    process = in_new_process(code, **FOUR_DEVICES)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith("Using 4 cpu devices")
    assert TRIALS % 4
    # Sums round differently when the rows are shared out, which can lead to a neighbouring point.
    trials = pd.read_parquet(tmp_path / "trials.parquet")
    # A trial with no solution has no theta, so only its bounds show where its search ended.
    ending = ["theta_0", "theta_1", "upper_bound_1", "upper_bound_2"]
    apart = (trials[ending] - reference[ending]).abs().max(axis=1) > 1e-4
    assert apart.mean() < 0.02
    assert_same(trials[~apart], reference[~apart])
    assert_same(trials[["found", "loss"]], reference[["found", "loss"]], atol=5e-4)


def test_a_gpu_is_given_the_same_test_samples_in_larger_batches(monkeypatch):
    truth = make_population(tutorial.sample, seed=0, test_samples=200_000, rows=5, named=False)
    assert truth.batches(True, at_least=1) == (4, 50_176)
    monkeypatch.setenv("SELDOJAX_LOOPS", "gpu")
    assert truth.batches(True, at_least=1) == (1, 200_704)
    on_cpu = np.hstack(list(truth.truth_in_numpy()))
    np.testing.assert_allclose(truth.batch(None, 0, 200_704).data, on_cpu, atol=1e-6)


def test_blocks_fill_each_devices_memory_and_no_more():
    plan = make_plan(read_settings(PROBLEM, [2**16], trials=10**6, methods="classic"))
    trial_bytes = 2 * 4 * 2**16
    for memory in (2**22, 2**26, 2**30):
        two_gpus = SimpleNamespace(on_cpu=False, devices=[0, 1], bytes_each=memory)
        assert memory / 4 <= block_width(plan, two_gpus) / 2 * trial_bytes <= memory / 2


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A scheduler and two workers, each a process in a folder that does not hold the tests.

    The worker that makes the 40th call of the baseline dies.
    """
    distributed = pytest.importorskip("distributed")

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0"]  # its health checks listen even so
        process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    monkeypatch.setenv("FATAL_CALL", "40")
    monkeypatch.setenv("FATE", "kill")
    with ExitStack() as stack:
        file = tmp_path / "scheduler.json"
        scheduler = start("scheduler", "--port=0", f"--scheduler-file={file}")
        while not (file.exists() and file.read_text().strip().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        join = partial(start, "worker", address, "--nthreads=1", "--no-nanny")
        workers = [join(), join()]
        monkeypatch.delenv("CALLS")
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(client=client, scheduler=scheduler, workers=workers, join=join)


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_trials(reference, cluster, tmp_path):
    client = cluster.client
    workers = cluster.workers
    lines = []
    trials = sweep(scheduler=client.scheduler.address, out=tmp_path / "out", log=lines.append)
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    assert (tmp_path / "calls").stat().st_size > TRIALS
    assert_same(trials, reference.drop(columns="MAE"))
    assert lines[0].startswith("Using 1 cpu device on 1 core at tcp://127.0.0.1:")

    def faulty(data):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError, match="baseline 'faulty' in trial"):
        sweep(replace(PROBLEM, baselines={"faulty": faulty}), scheduler=client)
    assert client.status == "running"


@pytest.mark.slow
def test_a_cluster_that_loses_every_worker_ends_and_resumes(
    reference, cluster, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    lines = []
    cluster.workers[0].kill()
    monkeypatch.setenv("SELDOJAX_WORKER_WAIT", "1")
    with pytest.raises(sj.InputError, match=r"no workers for 1 s.*finished trials are kept"):
        sweep(scheduler=cluster.client, out=out, log=lines.append)
    assert lines[-1] == "All Dask workers have left. Waiting up to 1 s for one to join"
    assert list(out.glob("blocks/*.npz"))

    def join_when_asked(line):
        lines.append(line)
        if line.startswith("Dask has no workers"):
            cluster.join()

    lines.clear()
    monkeypatch.delenv("SELDOJAX_WORKER_WAIT")
    trials = sweep(scheduler=cluster.client, out=out, log=join_when_asked)
    assert lines[0].startswith("Found ")
    assert_same(trials, reference.drop(columns="MAE"))


@pytest.mark.slow
def test_a_task_that_kills_its_workers_is_explained(cluster):
    cluster.client.run_on_scheduler(
        lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0)
    )

    def crash(data):
        np.asarray(data[0])  # This fails on a tracer, so only a trial gets further.
        os._exit(1)

    crashing = replace(PROBLEM, baselines={"crash": crash})
    with pytest.raises(sj.InputError, match=r"died, the last at tcp://127\.0\.0\.1.*memory"):
        sweep(crashing, trials=1, scheduler=cluster.client)


@pytest.mark.slow
@pytest.mark.parametrize("own_client", [False, True])
def test_a_lost_scheduler_is_explained(cluster, own_client):
    scheduler = cluster.client.scheduler.address if own_client else cluster.client
    with pytest.raises(sj.InputError, match=r"Dask scheduler.*finished trials are kept"):
        sweep(scheduler=scheduler, log=lambda line: cluster.scheduler.kill())


@pytest.mark.parametrize("seconds", ["soon", "0", "nan"])
def test_the_wait_for_workers_is_a_positive_number(seconds, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setenv("SELDOJAX_WORKER_WAIT", seconds)
    with pytest.raises(sj.InputError, match="SELDOJAX_WORKER_WAIT must be one positive number"):
        sweep(scheduler="nonsense://127.0.0.1")


def test_what_is_no_scheduler_is_refused():
    pytest.importorskip("distributed")
    with pytest.raises(sj.InputError, match="an address or a Dask Client"):
        sweep(scheduler=8786)
    with pytest.raises(sj.InputError, match="Cannot reach a Dask scheduler"):
        sweep(scheduler="nonsense://127.0.0.1")


@pytest.mark.parametrize(
    ("statistics", "gibibytes_each"),
    [({"bytes_limit": 2**36}, 16), ({"bytes_in_use": 0}, 2), (None, 2)],
)
def test_a_gpu_whose_allocator_reports_no_limit_is_taken_for_a_small_one(
    statistics, gibibytes_each
):
    workers = Workers()
    workers.on_cpu = False
    workers.threads = 2
    workers.devices = [SimpleNamespace(memory_stats=lambda: statistics)]
    assert workers.bytes_each == gibibytes_each * 2**30

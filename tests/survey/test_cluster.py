import os
import socket

import psutil
import pytest

from panochange.survey.tasks import connect_to_scheduler, run_tasks

from ..helpers.drives import (
    GATED,
    read_call_log,
    read_directory,
    start_local_cluster,
    start_process,
    wait_until,
    write_drives,
)

distributed = pytest.importorskip("distributed")
SURVEY = ("survey", "before", "after", *GATED, "--out")


def test_a_cluster_that_loses_a_worker_gives_the_local_results(run_cli, tmp_path, monkeypatch):
    log, gate = tmp_path / "calls", tmp_path / "calls.gate"
    monkeypatch.setenv("CALLS", str(log))
    write_drives(".", 14, changed=(1, 5, 12))
    run_cli(*SURVEY, "local")
    log.unlink()
    gate.touch()
    with start_local_cluster(tmp_path) as (address, workers):
        survey = start_process(*SURVEY, "out", "--scheduler", address)
        try:
            # Each worker has then finished three pairs, and is in the middle of a fourth.
            wait_until(lambda: len(read_call_log(log)) == 8, survey, *workers)
            assert "LISTEN" not in {c.status for c in psutil.Process(survey.pid).net_connections()}
            workers[0].kill()
            workers[0].wait()
            gate.unlink()
            assert survey.wait(180) == 0
        finally:
            survey.kill()
    assert [read_call_log(log).count(worker.pid) for worker in workers] == [4, 11]
    assert read_directory("out") == read_directory("local")


def test_an_address_without_a_scheduler(run_cli_expecting_error, monkeypatch):
    monkeypatch.setattr("panochange.survey.tasks._CONNECT_TIMEOUT_S", 0.3)
    write_drives(".", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        line = run_cli_expecting_error(*SURVEY, "out", "--scheduler", address)
    assert "no Dask scheduler answers" in line


def exit_on_three(number):
    return os._exit(1) if number == 3 else -number


def test_only_the_task_that_kills_its_worker_fails():
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"allowed_failures": 0},
        ) as cluster,
        connect_to_scheduler(cluster.scheduler_address) as client,
    ):
        results = dict(run_tasks(exit_on_three, range(1, 9), client, batch_size=2))
    assert results == {number: None if number == 3 else -number for number in range(1, 9)}

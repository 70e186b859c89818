"""Runs of a study never overlap, and a dead one never blocks the next."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from prefect_hpo.core.tags import Tag
from prefect_hpo.tracking import heartbeat, study_lock
from prefect_hpo.tracking.store import connect, ensure_experiment

HOLDER = """
import sys, time, filelock
with filelock.FileLock(sys.argv[1]):
    print(flush=True)
    time.sleep(600)
"""


def take_turn(name, on_wait, **options):
    with study_lock.study_lock(name, connect, on_wait, **options) as has_turn:
        return has_turn


def test_a_run_waits_for_a_live_one_and_not_for_a_killed_one(name, client):
    command = [sys.executable, "-c", HOLDER, study_lock.running_lock(name).lock_file]
    waits = threading.Event()
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert study_lock.is_under_way(client, name)
            second = pool.submit(take_turn, name, waits.set, yields=True)
            assert waits.wait(120)
            assert take_turn(name, waits.set, yields=True) is False
            assert take_turn(f"{name}_other", waits.set, yields=True) is True
            assert not second.done()
        finally:
            holder.kill()
        assert second.result(120) is True
    assert not study_lock.is_under_way(client, name)


def test_machines_that_share_only_mlflow_take_turns(name, client, monkeypatch):
    monkeypatch.setattr(study_lock, "RETRY_SECONDS", 0.05)
    experiment = ensure_experiment(client, name)
    dead = time.time() - heartbeat.SILENCE_SECONDS - 1
    client.set_experiment_tag(experiment, f"{Tag.CLAIM_PREFIX}dead", dead)
    assert not study_lock.is_under_way(client, name)
    steps, together = [], threading.Barrier(4)

    def machine(_):
        together.wait()
        with study_lock.claimed(client, name, lambda: None):
            steps.append("in")
            assert study_lock.is_under_way(client, name)
            time.sleep(0.05)
            steps.append("out")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(machine, range(4)))
    assert steps == ["in", "out"] * 4
    assert not study_lock._claims(client.get_experiment(experiment).tags)


def test_a_long_search_renews_its_claim(name, client, monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.02)
    with study_lock.claimed(client, name, lambda: None):
        first, deadline = client.get_experiment_by_name(name).tags, time.monotonic() + 120
        while client.get_experiment_by_name(name).tags == first:
            assert time.monotonic() < deadline
            time.sleep(0.02)

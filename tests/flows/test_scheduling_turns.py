"""Runs of a study never overlap, and a dead one never blocks the next."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from prefect_hpo.tracking import turns
from prefect_hpo.tracking.store import ensure_experiment

HOLDER = """
import sys, time, filelock
with filelock.FileLock(sys.argv[1]):
    print(flush=True)
    time.sleep(600)
"""


def take_turn(name, on_wait, **options):
    with turns.own_turn(name, on_wait, **options) as has_turn:
        return has_turn


def test_a_run_waits_for_a_live_one_and_not_for_a_killed_one(name, client):
    command = [sys.executable, "-c", HOLDER, turns._lock(name, "turn").lock_file]
    waits = threading.Event()
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert turns.is_under_way(client, name)
            second = pool.submit(take_turn, name, waits.set, yields=True)
            assert waits.wait(120)
            assert take_turn(name, waits.set, yields=True) is False
            assert take_turn(f"{name}_other", waits.set, yields=True) is True
            assert not second.done()
        finally:
            holder.kill()
        assert second.result(120) is True
    assert not turns.is_under_way(client, name)


def test_machines_that_share_only_mlflow_take_turns(name, client, monkeypatch):
    monkeypatch.setattr(turns, "RETRY_SECONDS", 0.05)
    experiment = ensure_experiment(client, name)
    dead = time.time() - turns.EXPIRY_SECONDS - 1
    client.set_experiment_tag(experiment, f"{turns.CLAIM_PREFIX}dead", dead)
    assert not turns.is_under_way(client, name)
    steps, together = [], threading.Barrier(4)

    def machine(_):
        together.wait()
        with turns.claimed(client, name, lambda: None):
            steps.append("in")
            assert turns.is_under_way(client, name)
            time.sleep(0.05)
            steps.append("out")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(machine, range(4)))
    assert steps == ["in", "out"] * 4
    assert not turns._claims(client.get_experiment(experiment).tags)


def test_a_long_search_renews_its_claim(name, client, monkeypatch):
    monkeypatch.setattr(turns, "RENEWAL_SECONDS", 0.02)
    with turns.claimed(client, name, lambda: None):
        first, deadline = client.get_experiment_by_name(name).tags, time.monotonic() + 120
        while client.get_experiment_by_name(name).tags == first:
            assert time.monotonic() < deadline
            time.sleep(0.02)

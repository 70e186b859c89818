"""Fails when a name that Dask does not promise to keep is gone, or means something else."""

import pytest
from fault_helpers import eventually

from prefect_hpo.workers.cluster import dask_private
from prefect_hpo.workers.cluster.connection import connect


def test_a_task_is_wanted_while_it_runs_and_until_its_future_is_released(dask_client):
    def is_wanted_now():
        from distributed import get_worker

        return dask_private.is_wanted(get_worker(), get_worker().get_current_task())

    def is_wanted():
        answers = dask_client.run(lambda dask_worker: dask_private.is_wanted(dask_worker, "held"))
        return any(answers.values())

    future = dask_client.submit(is_wanted_now, key="held")

    assert dask_private.fetch(dask_client, future).result(60) and is_wanted()
    future.release()
    eventually(lambda: not is_wanted())


def test_a_worker_knows_its_memory_limit(dask_client):
    limits = dask_client.run(lambda dask_worker: dask_private.memory_limit(dask_worker))

    assert set(limits.values()) == {4_000_000_000}


def test_a_closed_client_refuses_tasks(cluster):
    with connect(cluster.address) as client:
        assert client.status == "running"

    assert client.status == "closed"
    with pytest.raises(dask_private.ClosedClientError):
        client.submit(abs, 1)

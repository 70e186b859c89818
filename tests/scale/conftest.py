import pytest
from cluster_helpers import Cluster

from prefect_hpo.workers.cluster.connection import connect


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One lasting worker, under a nanny as by default, which makes it a daemonic process."""
    with Cluster(tmp_path_factory.mktemp("dask")) as started:
        started.add_worker("lasting")
        yield started


@pytest.fixture(scope="session")
def dask_client(cluster):
    with connect(cluster.address) as client:
        client.wait_for_workers(1, timeout=300)
        yield client

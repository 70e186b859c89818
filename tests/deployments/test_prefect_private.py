import pytest
from fault_helpers import eventually
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from prefect_hpo.deployments.prefect_private import drop_unsent_events
from prefect_hpo.deployments.servers.prefect_server import prefect_api, wait_for_api


@pytest.mark.parametrize("kind", [EventsWorker, APILogWorker])
def test_prefects_senders_can_still_be_given_up(kind, shared_home):
    with prefect_api():
        wait_for_api()
        sender = kind.instance()
        drop_unsent_events()
        assert eventually(lambda: kind.instance() is not sender)

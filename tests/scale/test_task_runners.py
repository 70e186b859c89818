import pytest
from prefect.task_runners import ProcessPoolTaskRunner, ThreadPoolTaskRunner

from prefect_hpo import InputError
from prefect_hpo.flows.servers.prefect_server import prefect_api, wait_for_api
from prefect_hpo.flows.session import open_session
from prefect_hpo.flows.strategy_flows import make_plan, strategy_flow
from prefect_hpo.study.loading import load_function_study


def test_a_process_pool_is_refused_and_one_thread_works(name):
    study = load_function_study(
        lambda params: params["x"], space={"x": [3, 1, 2]}, name=name, strategy="grid", workers=2
    )
    on_processes = strategy_flow("grid").with_options(task_runner=ProcessPoolTaskRunner(1))
    on_one_thread = strategy_flow("grid").with_options(task_runner=ThreadPoolTaskRunner(1))
    with prefect_api():
        wait_for_api()
        with pytest.raises(InputError, match=r"cannot run on ProcessPoolTaskRunner.*`cluster`"):
            on_processes({"name": name, "data": {"source": "unread.csv", "target": "y"}})
        with open_session(make_plan(study)) as session:
            result = on_one_thread(session)
    assert (result.best_value, result.trials["complete"]) == (1, 3)

import pytest
from helpers import churn_table
from prefect.task_runners import ProcessPoolTaskRunner, ThreadPoolTaskRunner

from prefect_hpo import InputError
from prefect_hpo.deployments.servers.prefect_server import prefect_api, wait_for_api
from prefect_hpo.flows.strategies import strategy_flow


def test_a_process_pool_is_refused_and_one_thread_works(name, tmp_path):
    data = {"source": "unread.csv", "target": "churn"}
    study = {"name": name, "data": data, "model": "linear", "register": False, "workers": 2}
    on_processes = strategy_flow("grid").with_options(task_runner=ProcessPoolTaskRunner(1))
    on_one_thread = strategy_flow("grid").with_options(task_runner=ThreadPoolTaskRunner(1))
    churn_table().to_csv(path := tmp_path / "churn.csv", index=False)
    with prefect_api():
        wait_for_api()
        with pytest.raises(InputError, match=r"cannot run on ProcessPoolTaskRunner.*`cluster`"):
            on_processes(study)
        data["source"] = str(path)
        result = on_one_thread({**study, "space": {"C": [1e-6, 1.0, 1e-5]}, "metric": "accuracy"})
    assert (result.best_params, result.trials["complete"]) == ({"C": 1.0, "max_iter": 1000}, 3)

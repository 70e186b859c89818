import pytest

from benchmarks.planning import header_of, plan_of
from prefect_hpo import SearchError
from prefect_hpo.core.jobs import Result
from prefect_hpo.hpo_strategies.simulation import Simulation
from prefect_hpo.study.loading import load_function_study
from prefect_hpo.tracking.journal import Journal, first_line, read_journal


@pytest.fixture
def written(tmp_path, name):
    space = {"x": [1, 1.0, True, None, "1", "é\n"], "y": {"low": 1e-9, "high": 1, "log": True}}
    study = load_function_study(
        lambda params, budget: 0, space=space, name=name, strategy="asha", trials=30, workers=3
    )
    plan = plan_of(study)
    done = Simulation(
        plan.new_strategy(), lambda job: Result(job.params["y"], curve=((1, 0.5),))
    ).run()
    (tmp_path / "journal.jsonl").write_bytes(first_line(header_of(plan)))
    with Journal(tmp_path / "journal.jsonl") as journal:
        for event in done.events:
            journal.append(event)
    return journal.path, done


def test_events_come_back_with_their_exact_types(written):
    path, done = written
    header, events = read_journal(path)

    assert repr(events) == repr(done.events)
    assert header.ledger(events).counts == done.ledger.counts


def test_a_line_cut_off_by_a_crash_is_left_out(written):
    path, done = written
    path.write_bytes(path.read_bytes()[:-7])
    assert read_journal(path)[1] == done.events[:-1]


def test_a_newer_format_is_refused(written):
    path, _ = written
    path.write_bytes(path.read_bytes().replace(b'"format":1', b'"format":99'))
    with pytest.raises(SearchError, match="Upgrade"):
        read_journal(path)

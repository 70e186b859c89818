import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from threading import Barrier
from urllib.parse import urlparse

import mlflow.artifacts
import pytest
from gate_helpers import GOOD, WEAK, Entrant, sales
from mlflow.exceptions import MlflowException
from typer.testing import CliRunner

from prefect_hpo import InputError, SearchError, promote, rollback
from prefect_hpo.cli.main import app
from prefect_hpo.core.tags import Tag
from prefect_hpo.registry import promotion
from prefect_hpo.registry.packaging import RECORD_FILE, Lineage, load_probe, save_model, save_probe
from prefect_hpo.registry.promotion import run_gate
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.tracking.store import ensure_experiment


@cache
def entrant(model):
    return Entrant(sales(), model, refit="scored")


class Shelf(Registry):
    def add(self, model):
        """Registers a model, and gives a function that puts it through the gate."""
        new, folder = entrant(model), self.scratch / str(len(list(self.scratch.iterdir())))
        save_model(new.scored, Lineage.of(new.table, new.split.search), folder)
        save_probe(new.scored.predictor, folder)
        experiment = ensure_experiment(self.client, self.name)
        version = self.register(folder, self.client.create_run(experiment).info.run_id, experiment)
        return lambda: run_gate(self, version, new.challenger, new.study)[0]

    def aliases(self):
        return {alias: int(number) for alias, number in self.model().aliases.items()}

    def files(self, number):
        return Path(urlparse(self.version(str(number)).source).path)


@pytest.fixture
def shelf(client, name, tmp_path):
    shelf = Shelf(client, name)
    shelf.scratch = tmp_path
    return shelf


@pytest.fixture
def tried(monkeypatch):
    """Stands in for the fresh process, which takes seconds, and lists the versions it was given."""
    numbers = []
    monkeypatch.setattr(
        promotion, "_try_in_fresh_process", lambda _, version: numbers.append(int(version.version))
    )
    return numbers


def test_a_rollback_pins_the_previous_champion_until_the_next_promote(shelf, name, tried):
    assert shelf.add(WEAK)().decision == "first"
    with pytest.raises(InputError, match="none to restore"):
        rollback(name)
    second = shelf.add(GOOD)
    verdict = second()
    assert verdict.decision == "better"
    assert second().reason == verdict.reason, "a resumed search must not meet itself"
    assert shelf.version("2").description == shelf.version("2").tags["hpo.reason"] == verdict.reason

    assert "Version 1 is the champion" in CliRunner().invoke(app, ["rollback", name]).stdout
    assert shelf.add(GOOD)().decision == "held"
    assert shelf.aliases() == {"champion": 1, "challenger": 3}

    assert "Version 3 is" in CliRunner().invoke(app, ["promote", name, "challenger"]).stdout
    assert shelf.aliases() == {"champion": 3}
    assert rollback(name) == promote(name, 1) == 1
    assert shelf.add(GOOD)().decision == "better"
    assert tried == [1, 3, 1, 1]
    assert not any(Tag.PINNED in shelf.version(number).tags for number in "1234")

    with pytest.raises(InputError, match="no version 9"):
        promote(name, 9)
    shelf.client.delete_model_version(name, "1")
    with pytest.raises(InputError, match="was deleted"):
        rollback(name)


@pytest.mark.parametrize("promoted", [(1, 2, 3, 2), (1, 2, 1, 3, 1)])
def test_rollbacks_retrace_every_promotion(shelf, name, tried, promoted):
    for _ in range(3):
        shelf.add(GOOD)
    for number in promoted:
        promote(name, number)
    assert tuple(rollback(name) for _ in promoted[1:]) == promoted[-2::-1]
    with pytest.raises(InputError, match="none to restore"):
        rollback(name)


def test_a_version_that_loads_but_cannot_predict_is_not_promoted(shelf, name):
    shelf.add(WEAK)()
    shelf.add(GOOD)
    row, _ = load_probe(shelf.files(2))
    assert row.to_numpy().tolist() == [[1, 1]]
    code = shelf.files(2) / "artifacts" / "code" / "predictor.py"
    code.write_text(code.read_text() + "\nPredictor.encode = lambda *_: 1 / 0\n")
    with pytest.raises(SearchError, match=r"version 2 does not work here.*ZeroDivisionError"):
        promote(name, 2)
    assert shelf.aliases() == {"champion": 1}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda files: (files / RECORD_FILE).unlink(), "no record from prefect-hpo"),
        (lambda files: (files / "artifacts/fitted.pickle").write_text("?"), "does not load"),
        (shutil.rmtree, "are gone"),
    ],
)
def test_a_foreign_or_broken_champion_holds_the_challenger(shelf, damage, cause):
    shelf.add(WEAK)()
    damage(shelf.files(1))
    verdict = shelf.add(GOOD)()
    assert verdict.decision == "held"
    assert cause in verdict.reason
    assert shelf.aliases() == {"champion": 1, "challenger": 2}


@pytest.mark.parametrize(
    "calls", [["download_artifacts"], ["download_artifacts", "list_artifacts"]]
)
def test_an_outage_is_not_taken_for_a_broken_champion(shelf, monkeypatch, calls):
    def unavailable(*arguments, **options):
        raise MlflowException("API request failed: too many 503 error responses")

    shelf.add(WEAK)()
    gate = shelf.add(GOOD)
    with monkeypatch.context() as outage:
        for call in calls:
            outage.setattr(mlflow.artifacts, call, unavailable)
        with pytest.raises(SearchError, match="No alias was moved"):
            gate()
    assert "hpo.decision" not in shelf.version("2").tags
    assert gate().decision == "better"


def test_searches_that_finish_together_leave_one_champion(shelf):
    gates, start = [shelf.add(GOOD), shelf.add(GOOD)], Barrier(2)
    with ThreadPoolExecutor(2) as threads:
        decisions = list(threads.map(lambda gate: (start.wait(), gate().decision)[1], gates))
    assert sorted(decisions) == ["first", "rejected"]
    winner = decisions.index("first") + 1
    assert shelf.aliases() == {"champion": winner, "challenger": 3 - winner}


@pytest.mark.parametrize(
    ("other", "decision", "champion"), [(GOOD, "rejected", 2), (WEAK, "better", 1)]
)
def test_the_gate_decides_again_if_another_machine_moved_the_alias(
    shelf, monkeypatch, other, decision, champion
):
    ours, theirs = shelf.add(GOOD), [shelf.add(other)]
    decide = promotion.decide

    def overtaken(*arguments, **options):
        if theirs:
            assert theirs.pop()().decision == "first"
        return decide(*arguments, **options)

    monkeypatch.setattr(shelf, "lock", nullcontext)
    monkeypatch.setattr(promotion, "decide", overtaken)
    assert ours().decision == shelf.version("1").tags["hpo.decision"] == decision
    assert shelf.aliases()[CHAMPION] == champion
    assert shelf.version("1").tags.get(Tag.REPLACED) == ("2" if champion == 1 else None)

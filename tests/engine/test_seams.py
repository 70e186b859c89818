"""The engine without Prefect, and the gate without a table."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from prefect_hpo.registry.gate import News, Pairing, compare

WITHOUT_PREFECT = """
import sys
sys.modules["prefect"] = None
from contextlib import nullcontext
from sklearn.datasets import load_diabetes
from prefect_hpo.engine.entry import run_study
from prefect_hpo.engine.orchestrator import Steps
from prefect_hpo.engine.searching import Request
from prefect_hpo.study.loading import load_study

def loop(search, pool):
    while job := search.ask():
        search.score(job, pool.fit(job, lambda seconds: None))
        search.tell(job)

class Plain:
    is_lost = False
    steps = Steps(
        loop=loop,
        refit=lambda recipe, after: recipe.fit(),
        score_holdout=lambda candidate: candidate.as_challenger(),
        register=lambda registrar, *given: registrar.register(*given),
        propose=lambda refine, after: refine(),
        report=lambda writer, write_up, after: write_up.log(writer),
    )
    run_search = lambda self, search: search.run()
    showing = lambda self, search, header: nullcontext()
    __getattr__ = lambda self, name: lambda *given, **named: None

rows = load_diabetes(as_frame=True).frame
study = load_study(rows, name=sys.argv[1], target="target", model="linear", trials=2, workers=1)
print(run_study(study, Request(Plain())).decision)
"""


def test_the_engine_makes_a_champion_where_prefect_cannot_be_imported(name, client):
    done = subprocess.run([sys.executable, "-c", WITHOUT_PREFECT, name], capture_output=True)
    assert done.stdout == b"first\n", done.stderr.decode()
    assert int(client.get_model_version_by_alias(name, "champion").version) == 1


@dataclass
class Losses:
    each: np.ndarray

    def score(self):
        return -self.each.mean()

    def score_of(self, sample):
        return -self.each[sample].mean()


@pytest.mark.parametrize("gain", [-0.1, 0.0, 0.1])
def test_a_loss_for_each_case_is_all_that_the_gate_needs(gain):
    hardness, luck = np.random.default_rng(0).normal(size=(2, 400))
    theirs, ours = hardness, hardness - gain + (luck - luck.mean()) / 4
    verdict = compare(Pairing(1, Losses(ours), Losses(theirs), np.arange(400), News(), False), 0.0)
    paired = stats.ttest_rel(theirs, ours).confidence_interval()
    assert verdict.decision == ("better" if paired.low > 0 else "rejected")
    assert verdict.rival["lead_interval"] == pytest.approx(tuple(paired), abs=0.008)

"""Thin Prefect tasks: the four steps of the loop, and the steps that follow a search."""

from prefect_hpo.study.home import quieten_libraries

quieten_libraries()

from prefect_hpo.tasks.finishing import refit, register, score_holdout  # noqa: E402
from prefect_hpo.tasks.reporting import report  # noqa: E402
from prefect_hpo.tasks.steps import evaluate, prune, sample, train  # noqa: E402

__all__ = [
    "evaluate",
    "prune",
    "refit",
    "register",
    "report",
    "sample",
    "score_holdout",
    "train",
]

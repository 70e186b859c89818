"""Plans for tests and benchmarks that search in their own process."""

from functools import cache

from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.engine.planning import make_header, make_plan
from prefect_hpo.tracking.store import connect


def plan_of(study, history=None, shelf=None):
    """The study's plan. `history` and `shelf` stand in for what MLflow would give."""
    inputs = Inputs(study, cache(connect))
    if history is not None:
        inputs.history = list(history)
    if shelf is not None:
        inputs.shelf = shelf
    return make_plan(inputs)


def header_of(plan, search_id="planned"):
    return make_header(plan, search_id)

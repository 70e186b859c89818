"""A search's steps as Prefect tasks. They run in the flow's process; workers do the fitting.

sample -> train -> evaluate -> prune -> sample ...      the loop, a round for each job
refit -> score holdout -> register -> report            then, for a table
propose -> report                                       or, for an outcome search
"""

from prefect_hpo.core.process import switch_off_telemetry

switch_off_telemetry()

from prefect_hpo.tasks.steps import evaluate, prune, sample, train  # noqa: E402

__all__ = ["evaluate", "prune", "sample", "train"]

"""Starts a search's workers, on this machine or on the study's cluster."""

from contextlib import ExitStack
from pathlib import Path

from prefect_hpo.flows.head_start import spares
from prefect_hpo.flows.plans.plan import Plan
from prefect_hpo.flows.plans.provenance import sources_in_use
from prefect_hpo.training.base_pool import Pool
from prefect_hpo.training.cluster.connection import require_dask
from prefect_hpo.training.pool import LocalPool, core_count


def open_pool(plan: Plan, folder: Path, resources: ExitStack) -> Pool:
    study = plan.study
    if study.cluster is None:
        # A resumed search may have begun on a cluster, or on a larger machine.
        workers = min(plan.problem.workers, study.workers or core_count())
        quiet, memory = plan.kind == "table", study.worker_memory
        pool = LocalPool(
            folder, workers, spares().workers, quiet=quiet, memory=memory, threads=plan.threads
        )
        spares().end_workers()
        return resources.enter_context(pool)
    require_dask()
    from prefect_hpo.training.cluster.pool import DaskPool

    code = sources_in_use(dict(study), study.folder)
    most = min(filter(None, [study.workers, plan.trials]), default=None)
    remote = DaskPool(folder, study.cluster, code, most=most, memory=study.worker_memory)
    resources.enter_context(remote)
    remote.wait_until_ready()  # Unfit workers are bad input, refused before a search begins.
    return remote

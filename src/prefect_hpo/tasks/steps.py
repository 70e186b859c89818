"""The four tasks of the loop, the order in which they run, and the tasks that follow it.

`after` is the step before, and only draws the DAG's edge.
"""

from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.futures import PrefectFuture

from prefect_hpo.core.text import artifact_key
from prefect_hpo.engine.candidates import Candidate, Package, Recipe, Registered, Registrar
from prefect_hpo.hpo_strategies import loop
from prefect_hpo.hpo_strategies.loop import Round
from prefect_hpo.hpo_strategies.search import Search
from prefect_hpo.registry.gate import Challenger
from prefect_hpo.report.review import WriteUp
from prefect_hpo.tracking.run_writer import RunWriter
from prefect_hpo.workers.pool import Pool

WAKE_SECONDS = 0.2

# Without `persist_result=False`, Prefect would hash every argument to look for a cached result.


@task(persist_result=False, task_run_name="sample")
def sample(search: Search, after: Round | list[Round] | None = None) -> Round | None:
    """Ask the strategy for its next job. `after` draws the edges from the rounds before."""
    return loop.sample(search)


@task(persist_result=False, task_run_name="train {sampled.job.trial}")
def train(search: Search, pool: Pool, sampled: Round) -> Round:
    """Fit the job in a worker, and while jobs are short, the next ones too."""
    trained = loop.train(
        search, sampled, lambda job: pool.fit(job, partial(search.interruption, job))
    )
    if trained.carried:
        get_run_logger().info("Carried %d short jobs.", len(trained.carried) + 1)
    return trained


@task(persist_result=False, task_run_name="evaluate {trained.job.trial}")
def evaluate(search: Search, trained: Round) -> Round:
    """Check the scores and write them to the journal, from which MLflow is written."""
    evaluated = loop.evaluate(search, trained)
    for job in (*evaluated.carried, evaluated.job):
        if error := search.ledger.results[job.number].error:
            get_run_logger().warning("Trial %d failed. %s", job.trial, error)
    return evaluated


@task(persist_result=False, task_run_name="prune {evaluated.job.trial}")
def prune(search: Search, pool: Pool, evaluated: Round) -> Round:
    """Tell the strategy the result, and free the checkpoints of the trials that it drops."""
    return loop.prune(search, evaluated, pool.free)


class TaskSteps:
    """Runs the loop as a DAG. Each `train` waits for its worker on a thread of its own."""

    def __init__(self, search: Search, pool: Pool) -> None:
        self._search, self._pool, self._width = search, pool, 1
        self._finished: SimpleQueue[PrefectFuture[Round]] = SimpleQueue()
        # Rounds that no job has followed yet. The next job, or the refit, descends from them all.
        self.loose_ends: list[Round] = []

    def sample(self, after: Round | None) -> Round | None:
        if sampled := sample(self._search, self.loose_ends or after):
            self.loose_ends = []
        return sampled

    def train(self, sampled: Round) -> None:
        train.submit(self._search, self._pool, sampled).add_done_callback(self._finished.put)

    def width(self) -> int:
        """The jobs at once. While a cluster has no workers, one waits for the next to join."""
        self._width = max(self._pool.capacity, 1)
        return self._width

    def wait(self) -> Round | None:
        while self._pool.capacity <= self._width:
            try:
                # Once a library such as Polars has hooked Ctrl-C, it cannot end an endless wait.
                finished = self._finished.get(timeout=WAKE_SECONDS)
            except Empty:
                continue
            return finished.result()
        return None

    def evaluate(self, trained: Round) -> Round:
        return evaluate(self._search, trained)

    def prune(self, evaluated: Round) -> Round:
        pruned = prune(self._search, self._pool, evaluated)
        self.loose_ends.append(pruned)
        return pruned


def run_tasks(search: Search, pool: Pool) -> list[Round]:
    """Run the loop to its end, and give the rounds that the next task descends from."""
    steps = TaskSteps(search, pool)
    loop.run_loop(search, steps)
    return steps.loose_ends


@task(persist_result=False, task_run_name="refit")
def refit(recipe: Recipe, after: object) -> object:
    """Turn the finished trials into a model."""
    return recipe.fit()


@task(persist_result=False, name="score holdout", task_run_name="score holdout")
def score_holdout(candidate: Candidate) -> Challenger:
    """Score the model on rows that steered nothing, and against a dummy."""
    return candidate.as_challenger()


@task(persist_result=False, task_run_name="register")
def register(registrar: Registrar, package: Package, challenger: Challenger) -> Registered:
    """Save the model, try it in a fresh process, make it a version and put it through the gate."""
    return registrar.register(package, challenger)


@task(persist_result=False, task_run_name="propose")
def propose(refine: Callable[[], object], after: object) -> object:
    """Refine the islands' optima into proposals that lie apart."""
    return refine()


@task(persist_result=False, task_run_name="report")
def report(writer: RunWriter, write_up: WriteUp, after: object, *, in_prefect: bool) -> None:
    """Log the HTML report, close the MLflow run with the summary, and show that in Prefect too."""
    summary = write_up.log(writer)
    for gap in write_up.report.gaps if write_up.report else ():
        get_run_logger().warning("%s", gap)
    if not in_prefect:
        return
    key = artifact_key(writer.header.name, "summary")
    try:
        create_markdown_artifact(summary, key, summary.partition("\n")[0])
    except Exception as error:
        get_run_logger().warning("The summary is only in MLflow (%s).", type(error).__name__)

"""The step that turns an outcome search's optima into proposals."""

from prefect_hpo.core.ledger import Ledger
from prefect_hpo.core.space import Params
from prefect_hpo.workers.pool import Pool


class Proposals:
    """Inputs that lie apart, best first. `evaluations` counts the islands' too."""

    def __init__(self, inputs: list[Params], evaluations: int) -> None:
        self.inputs, self.evaluations = inputs, evaluations


def propose(pool: Pool, ledger: Ledger) -> Proposals:
    """Refine the islands' optima, in a worker."""
    results = [ledger.result_of(island) for island in ledger.ranked()]
    optima = [optimum for each in results for optimum in each.details["optima"]]
    inputs, used = pool.call(lambda work: work.propose(optima))
    return Proposals(inputs, used + int(sum(each.measures["evaluations"] for each in results)))

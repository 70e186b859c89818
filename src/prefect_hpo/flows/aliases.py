"""`promote` and `rollback`: a person's word on which version is the champion."""

from prefect_hpo.registry.promotion import promote_version, roll_back
from prefect_hpo.registry.versions import Registry
from prefect_hpo.tracking.store import connect


def promote(name: str, version: int | str) -> int:
    """Make a version, given by number or alias, the champion. Returns its number.

    This overrules the gate and ends any pin. Raises `SearchError`, and moves nothing, if the
    version fails in a fresh process.
    """
    return promote_version(Registry(connect(), name), str(version))


def rollback(name: str) -> int:
    """Restore the previous champion, and pin it until the next `promote`. Returns its number."""
    return roll_back(Registry(connect(), name))

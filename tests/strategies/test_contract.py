import pytest

from prefect_hpo.hpo_strategies.catalog import catalog
from prefect_hpo.hpo_strategies.contract import CHECKS


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", catalog())
def test_contract(name, check):
    check(name)

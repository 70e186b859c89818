"""prefect-hpo strategies"""

import json

from prefect_hpo.cli import options


def strategies(as_json: options.AsJson = False) -> None:
    """List the search strategies."""
    from prefect_hpo.hpo_strategies.catalog import DEFAULT_STRATEGY, catalog

    entries = catalog().values()
    if as_json:
        listed = [{"name": e.name, "family": e.family, "summary": e.summary} for e in entries]
        print(json.dumps(listed))
        return
    width = max(len(entry.name) for entry in entries)
    for family in dict.fromkeys(entry.family for entry in entries):
        print(family.capitalize())
        for entry in (each for each in entries if each.family == family):
            default = " (the default)" if entry.name == DEFAULT_STRATEGY else ""
            print(f"  {entry.name:<{width}}  {entry.summary}{default}")

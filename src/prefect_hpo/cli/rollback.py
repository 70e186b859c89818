"""prefect-hpo rollback"""

from prefect_hpo.cli import options


def rollback(name: options.Name) -> None:
    """Restore the previous champion, and pin it until the next promote."""
    from prefect_hpo import api

    print(f"Version {api.rollback(name)} is the champion of {name} again.")
    print("It is pinned: new versions are held until you run `prefect-hpo promote`.")

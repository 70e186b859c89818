"""Where a table comes from, and how its file is read."""

from prefect_hpo.study.settings import Settings


class SqlSource(Settings):
    """A query, and the database that answers it."""

    query: str
    connection: str


class ReadOptions(Settings):
    """Settles what a file leaves ambiguous."""

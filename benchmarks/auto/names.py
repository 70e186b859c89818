"""The tables that `auto` was tuned on, those that it never saw, and where records are kept."""

import argparse
from dataclasses import dataclass
from pathlib import Path

PRIOR_TABLES = [
    *("magic", "california", "adult", "wine_quality", "phoneme"),
    *("concrete", "telco_churn", "protein", "bike", "satimage"),
]
TUNING_TABLES = [*PRIOR_TABLES, "pendigits", "beijing_pm25"]
UNSEEN_TABLES = [
    *("spambase", "credit_default", "letter"),
    *("electricity", "metro_traffic", "weather"),
]
STORE = Path.home() / ".cache" / "prefect-hpo-benchmarks" / "auto"


@dataclass(frozen=True)
class Variant:
    """`longer` multiplies the time."""

    store: Path = STORE
    workers: int = 1
    longer: int = 1

    @classmethod
    def parse(cls, parser: argparse.ArgumentParser) -> tuple["Variant", argparse.Namespace]:
        parser.add_argument("--store", type=Path, default=STORE)
        parser.add_argument("--workers", type=int, default=1)
        parser.add_argument("--longer", type=int, default=1, help="Times the usual time")
        given = parser.parse_args()
        return cls(given.store, given.workers, given.longer), given

    def folder(self, table: str, model: str) -> Path:
        return self.store / f"{table}-{model}"

    def record(self, method: str, seed: int | str) -> str:
        return f"{method}-{self.workers}" + f"x{self.longer}" * (self.longer > 1) + f"-{seed}.json"

"""The tables that `auto` was tuned on, those that it never saw, and where records are kept."""

from pathlib import Path

TUNING_TABLES = ["magic", "california", "adult", "wine_quality", "phoneme", "concrete"]
UNSEEN_TABLES = ["telco_churn", "protein", "bike", "satimage"]
STORE = Path.home() / ".cache" / "prefect-hpo-benchmarks" / "auto"

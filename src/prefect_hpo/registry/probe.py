"""A made-up row that is saved with a model, so that it can be tried later without users' rows."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from prefect_hpo.data.columns import conform
from prefect_hpo.data.predictor import Predictor

PROBE_FILE = "probe.json"
_MADE_UP = {"number": 1, "text": "a", "date": "2000-01-01"}


def save_probe(predictor: Predictor, folder: Path) -> None:
    """Saves nothing for a model that refuses both made-up values and gaps."""
    made_up = {name: _MADE_UP[entry["kind"]] for name, entry in predictor.schema.items()}
    for row in (made_up, dict.fromkeys(made_up)):
        try:
            features = conform(pd.DataFrame([row]), predictor.schema)
            expected = predictor.respond("predict", predictor.encode(features)).tolist()
            text = json.dumps({"row": row, "expected": expected}, allow_nan=False)
        except Exception:
            continue
        (folder / PROBE_FILE).write_text(text, encoding="utf-8")
        return


def load_probe(folder: Path) -> tuple[pd.DataFrame | None, Any]:
    """The row and the model's answer to it, if it has them."""
    if not (folder / PROBE_FILE).exists():
        return None, None
    probe = json.loads((folder / PROBE_FILE).read_bytes())
    return pd.DataFrame([probe["row"]]), np.array(probe["expected"])

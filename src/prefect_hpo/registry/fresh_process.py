"""Tries a saved model the way that it will be served: in a new process, with plain MLflow."""

import pickle
import subprocess
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_hpo.core.errors import SearchError

if TYPE_CHECKING:
    import pandas as pd

LONGEST_TRY_SECONDS = 600
_SCRIPT = """
import gc, os, pickle, sys
gc.disable()
answer = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.modules["prefect_hpo"] = None
import mlflow.pyfunc, sklearn.compose, sklearn.ensemble
folder, rows = pickle.load(sys.stdin.buffer)
model = mlflow.pyfunc.load_model(folder)
pickle.dump(None if rows is None else model.predict(rows), answer)
answer.flush()
os._exit(0)
"""


class FreshProcess(AbstractContextManager["FreshProcess"]):
    """A process for one try. It starts at once, so its imports are done when the model is."""

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SCRIPT], stdin=pipe, stdout=pipe, stderr=pipe
        )

    def __exit__(self, *error: object) -> None:
        self.kill()

    def kill(self) -> None:
        with self._process:
            self._process.kill()

    def try_model(self, folder: Path, rows: "pd.DataFrame | None", expected: Any = None) -> None:
        """Raises unless the model loads and predicts any rows, as `expected` if that is given."""
        try:
            answer, log = self._process.communicate(
                pickle.dumps((str(folder), rows)), LONGEST_TRY_SECONDS
            )
        except subprocess.TimeoutExpired:
            answer, log = b"", f"no answer in {LONGEST_TRY_SECONDS} s".encode()
        if self._process.returncode != 0:
            cause = log.decode(errors="replace").strip().rpartition("\n")[2]
            raise SearchError(f"The saved model fails in a fresh process: {cause}")
        if expected is not None and not _agree(pickle.loads(answer), expected):
            raise SearchError(
                "The saved model predicts differently in a fresh process. Check that the "
                "estimator keeps all its state in its attributes, and predicts without randomness."
            )


def _agree(got: Any, expected: Any) -> bool:
    if expected.dtype.kind == "f":
        return bool(np.allclose(got, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).max()))
    return bool(np.array_equal(got, expected))

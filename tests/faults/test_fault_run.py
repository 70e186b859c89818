import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "faults.py"


def test_a_short_fault_run_loses_and_doubles_nothing(shared_home, prefect_client):
    options = ["--kills", "10", "--server-share", "0", "--home", shared_home]
    done = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "SIGKILL" in done.stdout

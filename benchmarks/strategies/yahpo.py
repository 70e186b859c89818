"""YAHPO Gym's surrogates of real tuning runs (Pfisterer, Schneider and others)."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.strategies.problems import Benchmark
from prefect_hpo.core.jobs import Job, Result
from prefect_hpo.core.problem import Resource
from prefect_hpo.core.space import Space
from prefect_hpo.study.space_spec import parse_space

FULL_FITS = 20
# The folder, its accuracy and cost outputs, a perfect accuracy, the resource and its unit.
SCENARIOS = {
    "lcbench": ("lcbench", "val_accuracy", "time", 100, Resource("iterations", 1, 52), 1),
    "xgboost": ("rbv2_xgboost", "acc", "timetrain", 1, Resource("rows", 30, 1000), 0.001),
}


def _space(described: dict, fixed: set[str]) -> Space:
    spec = {}
    for each in described["hyperparameters"]:
        if "choices" in each:
            spec[each["name"]] = {"choices": each["choices"]}
        else:
            spec[each["name"]] = {"low": each["lower"], "high": each["upper"], "log": each["log"]}
    for each in described["conditions"]:
        spec[each["child"]]["when"] = {each["parent"]: each.get("values") or each["value"]}
    return parse_space({name: entry for name, entry in spec.items() if name not in fixed})


@cache
def _session(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def surrogate(folder: Path, scenario: str, task: str, timed: bool) -> Benchmark:
    """The loss is the error rate. A timed run lasts as long as `FULL_FITS` average fits."""
    name, score, cost, perfect, resource, unit = SCENARIOS[scenario]
    columns = json.loads((folder / "io.json").read_text())[name]
    codes = json.loads((folder / name / "encoding.json").read_text())
    described = json.loads((folder / name / "config_space.json").read_text())
    fixed = {columns["cat"][0]: task, "repl": 10}
    space = _space(described, {*fixed, columns["fidelity"]})
    session = _session(folder / name / "model.onnx")

    def objective(job: Job) -> Result:
        given = {**job.params, **fixed, columns["fidelity"]: job.budget * unit}
        inputs = {
            "x_cat": np.array([[codes[n][given.get(n, "#na#")] for n in columns["cat"]]], "int32"),
            "x_cont": np.array([[given.get(n, 0) for n in columns["cont"]]], "float32"),
        }
        outputs = dict(zip(columns["y"], session.run(None, inputs)[0][0].tolist(), strict=True))
        return Result(1 - outputs[score] / perfect, seconds=max(outputs[cost], 0.0))

    benchmark = Benchmark(space, lambda seed: objective, resource=resource)
    if not timed:
        return benchmark
    rng = np.random.default_rng(0)
    costs = [objective(Job(0, 0, space.sample(rng), resource.high)).seconds for _ in range(300)]
    return replace(benchmark, trials=None, seconds=FULL_FITS * float(np.mean(costs)))

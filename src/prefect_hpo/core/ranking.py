"""Orders results by loss, under the problem's constraints and further objectives."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Problem
from prefect_hpo.core.space import Floats


def sort_key(problem: Problem, result: Result) -> tuple[float, float]:
    """Results within the constraints first, by loss; then the others; failures last."""
    if result.loss is None:
        return math.inf, math.inf
    return problem.violation(result), result.loss


def objective_values(problem: Problem, result: Result) -> list[float]:
    """The loss and each further objective; all NaN for a failure."""
    if result.loss is None:
        return [math.nan] * (1 + len(problem.objectives))
    return [result.loss, *(result.measures[name] for name in problem.objectives)]


def non_dominated(points: Floats) -> NDArray[np.bool_]:
    """Marks each row that no other row beats in one column and matches or beats in the rest."""
    kept = np.ones(len(points), dtype=bool)
    for index in np.lexsort(points.T[::-1]):
        if kept[index]:
            point = points[index]
            kept &= (points < point).any(axis=1) | (points == point).all(axis=1)
    return kept


def best_first(problem: Problem, results: Sequence[Result]) -> list[int]:
    """Indices of equal-budget results from best to worst; front by front with more objectives."""
    keys = [sort_key(problem, result) for result in results]
    order = sorted(range(len(results)), key=keys.__getitem__)
    if not problem.objectives:
        return order
    left = np.array([index for index in order if keys[index][0] == 0], dtype=int)
    points = np.array([objective_values(problem, result) for result in results])
    fronts: list[int] = []
    while len(left):
        front = non_dominated(points[left])
        fronts += left[front].tolist()
        left = left[~front]
    return fronts + order[len(fronts) :]

"""Challengers and champions, made without a search or a flow."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from benchmarks.gate import prepared
from prefect_hpo.core.problem import Resource
from prefect_hpo.registry.challenger import score_challenger
from prefect_hpo.registry.packaging import FittedModel, Lineage
from prefect_hpo.registry.stored import StoredVersion, Trained
from prefect_hpo.training.table_work import TableWork

GOOD, WEAK = Ridge(), Ridge(alpha=600)


def sales(rows=500):
    """Any two of these tables start with the same rows."""
    a, b, noise = np.random.default_rng(0).normal(size=(rows, 3)).T
    return pd.DataFrame({"a": a, "b": b, "y": a + b + noise / 2})


class Entrant:
    def __init__(self, rows, model=GOOD, **settings):
        self.table = table = prepared(rows, model=model, cv=2, **settings)
        self.study, self.split = table.study, table.folds.split
        self.scored = self.fit(self.split.search)
        predictor = self.scored.predictor
        self.challenger = score_challenger(predictor, table)

    def fit(self, rows):
        work = TableWork(self.table.metric, self.table.folds, self.table.models, Resource())
        return FittedModel.load(work.refit([({}, 1)], rows)[0])

    def as_champion(self):
        """A champion without a recipe, which is compared as it is."""
        served = self.table.rows.index if self.study.refits_all else self.split.search
        lineages = (Lineage.of(self.table, rows) for rows in (served, self.split.search))
        return StoredVersion(1, *(Trained(self.scored.predictor, each) for each in lineages))

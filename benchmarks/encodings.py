"""What the signals of many-valued and free text columns gain, for each preset's defaults.

python -m benchmarks.encodings FOLDER
"""

import argparse
import warnings
from pathlib import Path
from unittest.mock import patch

from benchmarks.planning import plan_of
from prefect_hpo.study.loading import load_study
from prefect_hpo.training import encoding
from prefect_hpo.training.fitting import TrainingRows

TABLES = {
    "lecture_ratings": {"target": "rating", "task": "regression"},
    "flights": {"target": "late", "time": "time_hour"},
    "sms_spam": {"target": "label"},
}
PRESETS = ("hist_gradient_boosting", "lightgbm", "linear")


def holdout_score(plan):
    table, split = plan.table, plan.table.folds.split
    model, params = plan.work.models.pick(plan.problem.starts[0])
    predictor = TrainingRows(table.dataset, model, split.search).fit(params).predictor
    return abs(table.metric.predictions(predictor, split.holdout).score())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    print(f"| Table | Metric | {' | '.join(PRESETS)} |\n|---|---|--:|--:|--:|")
    for name, options in TABLES.items():
        cells = []
        for preset in PRESETS:
            source = folder / f"{name}.parquet"
            plan = plan_of(load_study(source, model=preset, strategy="random", **options))
            categories_alone = {"learn_signals": lambda *_: ({}, {}), "LEAST_CATEGORY_ROWS": 0}
            with patch.multiple(encoding, **categories_alone):
                without = holdout_score(plan)
            cells.append(f"{holdout_score(plan):.3f} ({without:.3f})")
        print(f"| {name} | {plan.metric} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""Tables for the studies in this folder, so that they run with no download."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

DAYS_KEPT = 120


def rides() -> pd.DataFrame:
    """Made-up hourly demand up to now. An hour's values never change once it has passed."""
    hours = pd.date_range("2024-01-01", pd.Timestamp.now(), freq="h")
    weather, noise = np.random.default_rng(0).normal(size=(len(hours), 2)).T
    warmth = 12 - 10 * np.cos(2 * np.pi * hours.day_of_year / 365) + 3 * weather
    rush = np.where(hours.day_of_week < 5, 120 * hours.hour.isin([7, 8, 17, 18]), 0)
    demand = 60 + 4 * warmth + rush + 10 * noise
    table = pd.DataFrame({"hour": hours, "temperature": warmth, "rides": np.maximum(demand, 0)})
    return table.round({"temperature": 1, "rides": 0}).tail(24 * DAYS_KEPT)


def breast_cancer() -> pd.DataFrame:
    return load_breast_cancer(as_frame=True).frame

"""A text column's *signals*: what its category, or its words, say about the target.

Categories and words are looked up by their hashes, so a model holds none of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer

from .text import Texts

WORD_BUCKETS = 2**17


def category_keys(values: Sequence[str | None]) -> Any:
    return pd.util.hash_array(np.array([each or "" for each in values], object), categorize=False)


def word_vectors(values: Sequence[str | None]) -> Any:
    """Which words, signs and pairs of them each text has, as a sparse row of length 1."""
    vectorizer = HashingVectorizer(
        token_pattern=r"\w+|[^\w\s]",
        ngram_range=(1, 2),
        n_features=WORD_BUCKETS,
        binary=True,
        alternate_sign=False,
    )
    return vectorizer.transform([each or "" for each in values])


def log_lengths(values: Sequence[str | None]) -> Any:
    return np.log1p([len(each or "") for each in values])


def read_signals(texts: Texts, entry: dict[str, Any]) -> dict[str, Any]:
    """Each of the column's signals by name, for all its rows."""
    found: dict[str, Any] = {}
    if means := entry.get("means"):
        keys = category_keys(texts.values)
        places = np.searchsorted(means["keys"], keys).clip(max=len(means["keys"]) - 1)
        is_known = means["keys"][places] == keys
        values = np.where(is_known[:, None], means["values"][places], means["prior"])
        found |= dict(zip(means["names"], values[texts.codes].T, strict=True))
    if words := entry.get("words_model"):
        values = word_vectors(texts.values) @ words["weights"] + words["prior"]
        found |= dict(zip(words["names"], values[texts.codes].T, strict=True))
        found["length"] = log_lengths(texts.values)[texts.codes]
    return found

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prefect_hpo.data.known_rows import Changes, KnownRows

rows = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), max_size=25, min_size=1)


def known(pairs):
    features, labels = np.array(pairs, dtype=np.uint64).T
    return KnownRows.of(["x"], features * np.uint64(1000), labels)


@given(rows, rows)
def test_rows_are_matched_as_multisets(then, now):
    changes = Changes.between(known(then), known(now))
    added, removed = Counter(now) - Counter(then), Counter(then) - Counter(now)
    relabelled = Counter(x for x, _ in added.elements()) & Counter(x for x, _ in removed.elements())
    assert Counter(now[at] for at in np.flatnonzero(changes.changed)) == added
    assert changes.corrected.sum() == relabelled.total()
    assert changes.gone.sum() == removed.total() - relabelled.total()

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.identity import fingerprint, hash_rows, identities, identity_columns, mix
from prefect_hpo.study.schema import DataSpec

TABLE = pd.DataFrame(
    {
        "count": [7, -1, 2**60],
        "price": [0.1, np.nan, 3.0],
        "town": ["Zürich", None, "007"],
        "day": pd.to_datetime(["2024-02-29 12:00", None, "1969-07-20 00:00"]),
        "paid": [True, False, True],
    }
)


def hashes(values, **options):
    return hash_rows(pd.Series(values, **options).to_frame()).tolist()


def test_the_mixer_gives_splitmix64s_published_sequence():
    states = np.arange(1, 4, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    assert mix(states).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_hashes_are_a_stored_format():
    # Registered models hold these. With others, the gate would compare on rows they trained on.
    assert hash_rows(TABLE).tolist() == [0xCBFCAB30A50EFD73, 0xC28D22E029F29089, 0xB7D34BE1A136B948]
    assert fingerprint(hash_rows(TABLE)) == "e097909ec5a3310197531fabe52f6462"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([7, 8], [7.0, np.nan]),
        ([7, 8], ["7", "eight"]),
        ([7, 8], ["7.0", "?"]),
        ([3.0], [2.9999999999999996]),
        ([0.1], np.array([0.1], dtype="float32")),
        ([0.1, 0.2], ["0.1", "unknown"]),
        ([1e-7, 0.2], ["1e-07", "unknown"]),
        ([True, False], ["TRUE", "maybe"]),
        ([2**62 + 1], [str(2**62 + 1)]),
        (["a"], pd.Categorical(["a"], categories=["z", "a"])),
        ([np.nan, 1.5], [None, "a"]),
        (pd.to_datetime(["2024-03-01"]), ["2024-03-01", "soon"]),
        (pd.to_datetime(["2024-03-01"]), pd.to_datetime(["2024-03-01"]).as_unit("s")),
        (pd.to_datetime(["2024-03-01 12:00Z"]), pd.to_datetime(["2024-03-01 13:00+01:00"])),
    ],
)
def test_a_value_keeps_its_hash_however_it_is_stored(one, other):
    assert hashes(one)[0] == hashes(other)[0]


def test_different_values_and_swapped_columns_differ():
    assert len(set(hashes(["7", "007", "a", "A", None]))) == 5
    assert len(set(hashes([2**60, 2**60 + 1, 0]))) == 3
    assert len(set(hash_rows(pd.DataFrame([[1, 2], [2, 1]])))) == 2


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=20))
def test_numbers_survive_a_csv_file(numbers):
    table = pd.DataFrame({"x": numbers})
    reread = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    assert hash_rows(reread).tolist() == hash_rows(table).tolist()


def test_order_other_columns_and_spelling_play_no_part():
    changed = TABLE.iloc[::-1, ::-1].assign(new=1).rename(columns={"town": "Town"})
    names = list(TABLE.columns)
    assert identities(changed, names)[::-1].tolist() == identities(TABLE, names).tolist()
    assert fingerprint(identities(changed, names)) == fingerprint(hash_rows(TABLE))


def test_identity_is_the_id_or_the_first_searchs_columns():
    def columns(earlier=(), **spec):
        return identity_columns(
            TABLE, DataSpec(source="", target="paid", **spec), ["town", "price"], earlier
        )

    assert columns() == ["price", "town"]
    assert columns(["price"]) == ["price"]
    assert columns(["price", "gone"]) == ["price", "town"]
    assert columns(["price"], id="count") == ["count"]
    with pytest.raises(InputError, match="has gaps"):
        columns(id="town")

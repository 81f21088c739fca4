"""The same rows give the same schema in any order, format and number of files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.inputs.support import opened

WRITERS = {
    "csv": lambda rows, name: rows.to_csv(name, index=False),
    "parquet": lambda rows, name: rows.to_parquet(name, index=False),
    "feather": lambda rows, name: rows.reset_index(drop=True).to_feather(name),
    "jsonl": lambda rows, name: rows.to_json(name, orient="records", lines=True, date_format="iso"),
    "xlsx": lambda rows, name: rows.to_excel(name, index=False, engine="openpyxl"),
}


def table(seed, rows):
    random, number = np.random.default_rng(seed), np.arange(rows)
    return pd.DataFrame(
        {
            "ref": [f"R{n:05}" for n in number],
            "placed": pd.Timestamp("2026-01-05") + pd.to_timedelta(number // 20, "D"),
            "shop": np.sort(random.choice(["north", "south", "west"], rows)),
            "amount": random.lognormal(3, 1, rows).round(2),
            "late": np.where(number < 0.8 * rows, np.nan, random.normal(size=rows).round(3)),
            "code": np.where(
                number < 0.7 * rows, number % 4, np.where(number % 2, "S", "XL")
            ).astype(str),
            "gift": random.random(rows) < 0.3,
            "note": [f"leave it at door {n}" for n in random.integers(10**6, size=rows)],
        }
    )


def roles(source):
    schema = opened(source, auto=True).schema
    return {field.name: (field.role, field.kind) for field in schema.fields}


@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 99),
    rows=st.integers(200, 1500),
    files=st.integers(1, 7),
    order=st.sampled_from(["ref", "amount", "shop", "late"]),
)
def test_the_schema_is_that_of_the_rows(tmp_path_factory, form, seed, rows, files, order):
    whole, folder = table(seed, rows), tmp_path_factory.mktemp("parts")
    for index, part in enumerate(np.array_split(whole.sort_values(order).index, files)):
        WRITERS[form](whole.loc[part], Path(folder, f"{index}.{form}"))
    assert roles(folder) == roles(whole)
    assert [role for role, _ in roles(whole).values()] == [
        *("unused", "batch", "category", "number", "number", "category", "category", "unused")
    ]

"""Every Arrow type is a feature, is watched, or is left out with a reason."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

import mahalcli

WHOLE = np.random.default_rng(0).integers(1, 100, 200).tolist()
WORDS = [["red", "green", "blue"][n % 3] for n in WHOLE]
MOMENTS = [datetime(2026, 1, 5) + timedelta(minutes=n) for n in WHOLE]
NUMBERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COLUMNS = {
    "number": [
        *(pa.array(WHOLE, name) for name in [*NUMBERS, "float32", "float64"]),
        pa.array(np.float16(WHOLE)),
        pa.array(map(Decimal, WHOLE), pa.decimal128(9, 2)),
        pa.array(map(Decimal, WHOLE), pa.decimal256(50, 2)),
    ],
    "category": [
        *(pa.array(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        pa.array(WORDS).dictionary_encode(),
    ],
    None: [
        pa.nulls(200),
        pa.array([n > 50 for n in WHOLE]),
        *(pa.array(MOMENTS, pa.timestamp(unit, "Asia/Tokyo")) for unit in ("s", "ns")),
        *(pa.array([date(2026, 1, 5)] * 200, kind) for kind in (pa.date32(), pa.date64())),
        *(
            pa.array([time(n % 24) for n in WHOLE], kind)
            for kind in (pa.time32("s"), pa.time64("ns"))
        ),
        pa.array(WHOLE, pa.duration("s")),
        pa.array([(1, n, 0) for n in WHOLE], pa.month_day_nano_interval()),
        *(
            pa.array([b"\xff" + bytes([n]) for n in WHOLE], kind)
            for kind in (pa.binary(), pa.large_binary(), pa.binary(2))
        ),
        *(
            pa.array([[word] for word in WORDS], kind(pa.string()))
            for kind in (pa.list_, pa.large_list, pa.list_view)
        ),
        pa.array([[(word, 1)] for word in WORDS], pa.map_(pa.string(), pa.int8())),
        pa.UnionArray.from_sparse(
            pa.array([0, 1] * 100, "int8"), [pa.array(WHOLE), pa.array(WORDS)]
        ),
        pa.RunEndEncodedArray.from_arrays(range(1, 201), WORDS),
    ],
}


@pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
@pytest.mark.parametrize(
    ("role", "column"),
    [(role, c) for role in COLUMNS for c in COLUMNS[role]],
    ids=lambda x: str(getattr(x, "type", x)),
)
def test_a_column_of_any_type(role, column):
    table = pa.table(dict(zip("ab", np.random.default_rng(1).normal(size=(2, 200)), strict=True)))
    feather.write_feather(table.append_column("c", column), "t.arrow")
    model = mahalcli.fit("t.arrow")
    field, scores = model.schema.by_name["c"], mahalcli.score(model, "t.arrow").score
    assert (
        field.reason and np.isfinite(scores).all() and mahalcli.check(model, "t.arrow").rows == 200
    )
    if role:
        plain = table.append_column("c", pa.array(WHOLE if role == "number" else WORDS))
        assert field.role == role
        np.testing.assert_allclose(
            scores, mahalcli.score(mahalcli.fit(plain), plain).score, 1e-4, 1e-4
        )

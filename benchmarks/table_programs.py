"""The programs that table_speed.py times or needs, each run in a process of its own.

Usage: table_programs.py NAME ARGUMENT...
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import seconds_of


def flight_files(path: str) -> None:
    """56 days, and from those after them a day, 56 days, 100,000 rows and 5,000 lines."""
    import pandas as pd

    flights = pd.read_parquet(path)
    days = (pd.to_datetime(flights["date"]) - pd.Timestamp("2013-04-01")).dt.days
    parts = {"56": days.between(0, 55), "day": days == 56, "next": days.between(56, 111)}
    for name, rows in parts.items():
        flights[rows].to_parquet(f"{name}.parquet", index=False)
    later = flights[days > 55].drop(columns="date")
    later[:100_000].to_parquet("100000.parquet", index=False)
    later[:5000].to_json("5000.jsonl", orient="records", lines=True)


def ten_years(path: str) -> None:
    import pandas as pd

    flights = pd.read_parquet(path)
    dates = pd.to_datetime(flights["date"])
    years = [flights.assign(date=dates - pd.DateOffset(years=n)) for n in range(9, -1, -1)]
    pd.concat(years).to_parquet("ten.parquet", index=False)


def small_files(path: str, count: str) -> None:
    import pandas as pd

    rows = pd.read_parquet(path)
    rows.to_csv("one.csv", index=False)
    for kind in "csv", "parquet":
        Path(kind).mkdir()
        for index, part in enumerate(np.array_split(rows.index, int(count))):
            getattr(rows.loc[part], f"to_{kind}")(f"{kind}/{index}.{kind}", index=False)


def mixed_table(path: str, rows: str, columns: str) -> None:
    """Related numbers, of which a tenth have gaps, and a category in every tenth column."""
    import pandas as pd

    random, shape = np.random.default_rng(0), (int(rows), int(columns))
    values = random.normal(size=(shape[0], 8)) @ random.normal(size=(8, shape[1]))
    values += random.normal(size=shape)
    values[:, 1::10][random.random(values[:, 1::10].shape) < 0.05] = np.nan
    frame = pd.DataFrame(values).add_prefix("c")
    for name in frame.columns[::10]:
        frame[name] = pd.qcut(frame[name], 5, labels=list("abcde")).astype(str)
    frame.to_parquet(path)


def forest_seconds(training: str, new: str) -> None:
    """To score rows that are already in memory, as numbers."""
    import pandas as pd
    from sklearn.ensemble import IsolationForest

    known, rows = (pd.read_parquet(p).select_dtypes("number").fillna(0) for p in (training, new))
    forest = IsolationForest(random_state=0).fit(known)
    print(seconds_of(lambda: forest.score_samples(rows)))


def million_rows(path: str, server: str) -> None:
    import pyarrow as pa
    from adbc_driver_postgresql import dbapi
    from pyarrow import parquet

    rows = pa.concat_tables([parquet.read_table(path)] * 3)[:1_000_000]
    parquet.write_table(rows, "million.parquet")
    with dbapi.connect(server, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("million", rows, mode="replace")


def fetch(server: str) -> None:
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(server) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT * FROM million")
        print(sum(map(len, cursor.fetch_record_batch())))


def text_seconds(path: str, repeats: str) -> None:
    """For 100 texts one by one and then for the file: by `score`, and by the encoder alone."""
    from sentence_transformers import SentenceTransformer

    import mahalcli

    texts = Path(path).read_text().splitlines()
    lines = (json.dumps({"text": text}) for text in texts[::5])
    Path("a.jsonl").write_text("\n".join(lines))
    detector = mahalcli.fit("a.jsonl", text="text")
    assert detector.encoding.encoder
    encoder = SentenceTransformer(detector.encoding.encoder.encoder)
    works: list[Callable[[], object]] = [
        lambda: [mahalcli.score(detector, texts=[text]) for text in texts[:100]],
        lambda: [encoder.encode([text]) for text in texts[:100]],
        lambda: mahalcli.score(detector, path),
        lambda: encoder.encode(texts),
    ]
    print(*np.min([list(map(seconds_of, works)) for _ in range(int(repeats))], axis=0))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

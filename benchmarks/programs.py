"""The programs that speed.py times or needs, each run in a process of its own.

Usage: programs.py NAME ARGUMENT...
"""

import json
import shutil
import subprocess
import sys
import time
import timeit
import zipfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from timing import seconds_of


def generate(stem: str, rows: str, dim: str, classes: str) -> None:
    """Float32 Gaussian classes, shuffled, with correlated columns of unequal scales."""
    random = np.random.default_rng(0)
    shape = int(rows), int(dim)
    means = random.standard_normal((int(classes), shape[1]), np.float32)
    scales = random.uniform(0.5, 2, shape[1]).astype(np.float32)
    labels = random.integers(int(classes), size=shape[0])
    with Path(f"{stem}.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, shape[0], 10_000):
            block = labels[start : start + 10_000]
            noise = random.standard_normal((len(block), shape[1]), np.float32)
            file.write(((noise + 0.5 * np.roll(noise, 1, axis=1)) * scales + means[block]).data)
    np.save(f"{stem}-labels.npy", labels)


def compress(stem: str) -> None:
    with zipfile.ZipFile(f"{stem}.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in (("features", f"{stem}.npy"), ("labels", f"{stem}-labels.npy")):
            with (
                Path(path).open("rb") as file,
                archive.open(f"{name}.npy", "w", force_zip64=True) as member,
            ):
                shutil.copyfileobj(file, member)


def as_tables(stem: str, *forms: str) -> None:
    """The rows and labels as columns, or for `list.parquet` and `jsonl` as one embedding."""
    import orjson
    import pyarrow as pa
    from pyarrow import csv, parquet

    rows, labels = np.load(f"{stem}.npy"), np.load(f"{stem}-labels.npy")
    columns = pa.table({"label": labels} | {f"f{j}": c for j, c in enumerate(rows.T.copy())})
    lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    tables = {"csv": columns, "parquet": columns}
    tables["list.parquet"] = pa.table({"label": labels, "embedding": lists})
    for form in forms:
        shards, _, kind = form.rpartition("*")  # such as 5000*csv
        write = csv.write_csv if kind == "csv" else parquet.write_table
        if kind == "jsonl":
            options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
            records = ({"label": y, "embedding": x} for x, y in zip(rows, labels, strict=True))
            with Path(f"{stem}.jsonl").open("wb") as file:
                file.writelines(orjson.dumps(record, option=options) for record in records)
        elif not shards:
            write(tables[kind], f"{stem}.{kind}")
        else:
            Path(kind).mkdir()
            for index, part in enumerate(np.array_split(np.arange(len(rows)), int(shards))):
                if kind == "npz":
                    np.savez(f"npz/{index}.npz", rows[part], labels[part])
                else:
                    write(tables[kind].slice(part[0], len(part)), f"{kind}/{index}.{kind}")


def eigh_seconds(dim: str) -> None:
    rows = np.random.default_rng(0).standard_normal((int(dim), int(dim)))
    print(seconds_of(lambda: np.linalg.eigh(rows + rows.T)))


def one_row(stem: str, model: str) -> None:
    """Seconds for `score` of one row, and for the two products and a look-up alone."""
    import mahalcli

    detector, row = mahalcli.load(model), np.load(f"{stem}.npy")[0]
    factor, known = np.load(model)["whitening"], np.load(model)["calibration_scores"]
    means = detector.means @ factor
    halves = np.vecdot(means, means) / 2

    def bare() -> object:
        white = row @ factor
        return known.searchsorted((means @ white - halves).max() - white @ white / 2)

    works = lambda: mahalcli.score(detector, row), bare
    # In turns, so that a busy moment on the machine slows both.
    turns = [[timeit.timeit(work, number=50) / 50 for work in works] for _ in range(200)]
    print(*np.min(turns, axis=0), sep="\n")


def line_seconds(stem: str, *flags: str) -> None:
    """The median time from sending `score --stream` a line to having its answer."""
    command = sys.executable, "-m", "mahalcli", "score", "-", "--stream", "--keep=id", *flags
    rows, seconds = np.load(f"{stem}.npy")[-1000:].tolist(), []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        for number, row in enumerate(rows):
            line = json.dumps({"id": number, "embedding": row}).encode() + b"\n"
            start = time.perf_counter()
            process.stdin.write(line)
            process.stdin.flush()
            answer = process.stdout.readline()
            seconds.append(time.perf_counter() - start)
            assert b"p_value" in answer
    print(np.median(seconds))


def product_rate() -> None:
    """Float64 operations a second in a large matrix product on all cores, at best."""
    size = 4096
    matrix = np.random.default_rng(0).standard_normal((size, size))
    other, product = matrix.copy(), matrix.copy()
    print(
        2
        * size**3
        / min(seconds_of(lambda: np.matmul(matrix, other, out=product)) for _ in range(2))
    )


def savetxt_rate(path: str) -> None:
    """Values a second."""
    values = np.random.default_rng(0).normal(-400, 100, (10_000, 100))
    print(values.size / seconds_of(lambda: np.savetxt(path, values, delimiter=",")))


def expert_fit(stem: str, model: str) -> None:
    features, labels = np.load(f"{stem}.npy").astype(np.float64), np.load(f"{stem}-labels.npy")
    means = np.stack([features[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
    features -= means[labels]
    lower = np.linalg.cholesky(features.T @ features / len(features))
    np.savez(model, means=means, whitening=np.linalg.inv(lower).T)


def expert_score(stem: str, model: str, output: str) -> None:
    fitted = np.load(model)
    white = np.load(f"{stem}.npy").astype(np.float64) @ fitted["whitening"]
    means = fitted["means"] @ fitted["whitening"]
    closeness = white @ means.T
    closeness -= 0.5 * np.vecdot(means, means)
    scores = closeness.max(axis=1) - 0.5 * np.vecdot(white, white)
    table = np.column_stack([np.arange(len(white)), closeness.argmax(axis=1), scores])
    np.savetxt(output, table, fmt=("%d", "%d", "%.17g"), delimiter=",")


def errors(stem: str, model: str, *outputs: str) -> None:
    """Each CSV's largest relative error on its first rows, against the definition."""
    fitted, rows = np.load(model), np.load(f"{stem}.npy", mmap_mode="r")[:2000]
    means, whitening = fitted["means"], fitted["whitening"]
    for output in outputs:
        with Path(output).open() as file:
            _, classes, scores = np.loadtxt(
                islice(file, 1, len(rows) + 1), delimiter=",", usecols=(0, 1, 2)
            ).T
        exact = -0.5 * np.square((rows - means[classes.astype(int)]) @ whitening).sum(axis=1)
        print(np.abs(scores / exact - 1).max())


def _time_peer(
    stem: str, fit: Callable[[Any, Any], Any], score: Callable[[Any, Any], Any], scored: int = 0
) -> None:
    """Seconds to fit and to score the whole file, extrapolated from its first rows, and from the
    `scored` classes where `score` leaves out the others.

    Loading and imports are left out, which favours the peer.
    """
    features, labels = np.load(f"{stem}.npy", mmap_mode="r"), np.load(f"{stem}-labels.npy")
    total, dim = features.shape
    classes = int(labels.max() + 1)
    scored = min(scored or classes, classes)
    small = min(max(12 * classes, 2**25 // dim), total // 2)
    models = []
    seconds = [
        seconds_of(lambda n=n: models.append(fit(np.array(features[:n]), labels[:n])))  # type: ignore[misc]
        for n in (small, small, 2 * small)  # the first run warms up
    ][1:]
    # Two sizes separate the inversion, which does not grow, from the cost per row.
    print(seconds[1] + max(seconds[1] - seconds[0], 0) / small * (total - 2 * small))
    rows = min(max(int(1e10 / (dim**2 * scored)), 128), 100_000, total)
    taken = seconds_of(lambda: score(models[-1], np.array(features[:rows])))
    print(taken * total / rows * classes / scored)


def scikit_learn(stem: str) -> None:
    from sklearn.covariance import EmpiricalCovariance

    def fit(rows: Any, labels: Any) -> Any:
        rows = rows.astype(np.float64)
        classes, labels = np.unique(labels, return_inverse=True)
        means = np.stack([rows[labels == c].mean(axis=0) for c in range(len(classes))])
        return means, EmpiricalCovariance(assume_centered=True).fit(rows - means[labels])

    def score(model: Any, rows: Any) -> Any:
        means, covariance = model
        return np.min([covariance.mahalanobis(rows - mean) for mean in means[:10]], axis=0)

    _time_peer(stem, fit, score, scored=10)


def pytorch_ood(stem: str) -> None:
    import torch
    from pytorch_ood.detector import Mahalanobis

    def fit(rows: Any, labels: Any) -> Any:
        labels = np.unique(labels, return_inverse=True)[1]
        return Mahalanobis(None).fit_features(torch.from_numpy(rows), torch.from_numpy(labels))

    _time_peer(stem, fit, lambda model, rows: model.predict_features(torch.from_numpy(rows)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

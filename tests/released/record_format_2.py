"""Record what format 2 added: clusters, stored rows, the strict gate, `scan` and `discover`.

It also records what is read from an ordinary file of each format. Its folder came from commit
72c0a25, and is never written again.

Usage: python -m tests.released.record_format_2 DIRECTORY
"""

import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.sparse
from safetensors.numpy import save_file

import mahalcli
from tests.released import record

DIM = 16


def rows(labels, seed):
    """Classes 0 to 3 are known, and 4 is new."""
    centres = 2 * np.random.RandomState(0).normal(size=(5, DIM))
    return centres[labels] + np.random.RandomState(seed).normal(size=(len(labels), DIM))


LABELS = np.arange(400) % 4
TRAINING, CLEAN = rows(LABELS, 1), rows(LABELS, 2)
BATCHES = {
    "clean": CLEAN,
    "new class": np.vstack([CLEAN[:360], rows([4] * 40, 3)]),
    "stuck column": CLEAN * (np.arange(DIM) != 5),
    "lost class": CLEAN[LABELS != 2],
    "doubled rows": np.repeat(CLEAN[:200], 2, axis=0),
}


def models():
    yield "plain", mahalcli.fit(TRAINING, LABELS)
    options = {"method": "combined", "normalize": True, "covariance": "oas"}
    yield "stored", (stored := mahalcli.fit(TRAINING, LABELS, store_rows=300, **options))
    yield "clusters", mahalcli.fit(TRAINING, clusters=4, store_rows=100)
    yield (
        "merged",
        mahalcli.merge([stored, mahalcli.fit(rows(LABELS, 4), LABELS, store_rows=300, **options)]),
    )
    yield "held-out", mahalcli.calibrate(stored, rows(LABELS, 5))
    frame = pd.DataFrame(TRAINING).add_prefix("f")
    yield "named", mahalcli.fit(frame, no_labels=True)


def behaviour(detector):
    scores = mahalcli.score(detector, CLEAN[:6] * np.arange(2, 8)[:, None] / 2, explain=True)
    found = {key: getattr(scores, key).tolist() for key in ("label", "score", "p_value", "reason")}
    for name, batch in BATCHES.items():
        result = mahalcli.check(detector, batch, strict=True)
        failed = [test.name for test in result.tests if not test.passed]
        found[name] = [result.flagged, result.max_flagged, failed, result.changed_columns]
    groups = mahalcli.discover(detector, BATCHES["new class"]).groups
    found["groups"] = [sorted(group.rows) for group in groups if group.significant]
    if detector.stored:
        grown = mahalcli.update(detector, rows([4] * 40, 6), [4] * 40)
        found["updated"] = mahalcli.score(grown, BATCHES["new class"][355:365]).ood.tolist()
    return found


def scans():
    dirty = np.vstack([CLEAN, rows([4] * 8, 7)])
    options = {
        "no labels": {},
        "labels": {"labels": [*LABELS, *[0] * 8]},
        "combined": {"labels": [*LABELS, *[0] * 8], "method": "combined", "normalize": True},
    }
    found = {name: mahalcli.scan(dirty, top=12, **given) for name, given in options.items()}
    return {name: [s.row.tolist(), s.score.round(6).tolist()] for name, s in found.items()}


def json_keys():
    detector = mahalcli.fit(TRAINING, LABELS)
    report = mahalcli.check(detector, BATCHES["new class"], strict=True).to_dict()
    parts = {key: report[key][0] for key in ("files", "worst", "tests", "batches", "groups")}
    parts |= {"check": report, "failures": report["failures"], "inspect": detector.describe()}
    parts["discover"] = mahalcli.discover(detector, CLEAN).to_dict()
    return {name: list(part) for name, part in parts.items()}


def write_ordinary_files():
    """Into the working directory. Returns the arguments of `fit` for each."""
    x, names = TRAINING.round(4), np.array(["cat", "dog", "eel", "fox"])[LABELS]
    columns = pd.DataFrame(x).add_prefix("f")
    wide = columns.assign(id=np.arange(400) + 1000, text=[f"a note, {i}" for i in range(400)])
    wide["label"] = names
    lists = wide[["id", "text", "label"]].assign(embedding=x.tolist())
    np.save("x.npy", x.astype("f4"))
    np.save("y.npy", LABELS)
    Path("y.txt").write_text("\n".join(names) + "\n")
    np.savez("named.npz", features=x, labels=names)
    np.savez_compressed("unnamed.npz", x, LABELS)
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_matrix(x))
    save_file({"embeddings": x, "labels": LABELS}, "x.safetensors")
    with h5py.File("x.h5", "w") as file:
        file.update({"train/features": x, "train/labels": LABELS})
    np.savetxt("bare.csv", x, "%.4f", ",")
    np.savetxt("spaces.txt", x)
    np.savetxt("label_last.csv", np.c_[x, LABELS], ["%.4f"] * DIM + ["%d"], ",")
    Path("words.vec").write_text(
        f"400 {DIM}\n" + "".join(f"w{i} {' '.join(map(str, row))}\n" for i, row in enumerate(x))
    )
    wide.to_csv("indexed.csv")
    wide.to_csv("wide.csv.gz", index=False)
    wide.to_csv("wide.tsv", index=False, sep="\t")
    wide.to_csv("excel.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    wide[["label"]].to_csv("labels.csv", index=False)
    lists.to_csv("lists.csv", index=False)
    for stem, frame in ("wide", wide), ("lists", lists):
        frame.to_parquet(f"{stem}.parquet")
        frame.to_json(f"{stem}.jsonl", orient="records", lines=True)
    lists.to_parquet("partitioned", partition_cols=["label"])
    Path("shards").mkdir()
    for part in range(2):
        wide[part::2].to_csv(f"shards/part-{part}.csv", index=False)
    files = "named.npz unnamed.npz x.safetensors x.h5 label_last.csv indexed.csv wide.csv.gz "
    files += "wide.tsv excel.csv lists.csv wide.parquet wide.jsonl lists.parquet lists.jsonl "
    arguments = {name: [name] for name in (files + "partitioned shards").split()}
    pairs = ("x.npy", "y.npy"), ("bare.csv", "y.txt"), ("spaces.txt", "labels.csv")
    pairs += ("sparse.npz", "y.npy"), ("words.vec", "y.txt")
    return arguments | {pair[0]: pair for pair in pairs} | {"frame": [wide], "lists": [lists]}


def reading(arguments):
    detector = mahalcli.fit(*arguments)
    about = detector.describe()
    facts = {key: about[key] for key in ("rows", "columns", "classes")}
    scores = mahalcli.score(detector, arguments[0])
    return facts | {"means": detector.means[0].round(4).tolist(), "flagged": int(scores.ood.sum())}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    directory, expected = Path(sys.argv[1]).absolute(), {}
    for name, detector in models():
        mahalcli.save(detector, directory / f"{name}.npz")
        expected[name] = behaviour(detector)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        read = {name: reading(arguments) for name, arguments in write_ordinary_files().items()}
    records = {"behaviour": expected, "scans": scans(), "keys": json_keys(), "files": read}
    for part, values in (records | record.interface()).items():
        record.write(directory / f"{part}.json", values)

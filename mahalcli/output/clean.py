"""Clean: write an input without the rows that were called bad, and with the corrected labels."""

import codecs
import gzip
from contextlib import ExitStack
from itertools import chain, islice
from typing import IO, Any, NamedTuple, Unpack

import numpy as np
import pyarrow as pa

from mahalcli.errors import MahalError, warn
from mahalcli.inputs.dataset import Data, PathLike
from mahalcli.inputs.file import File, data_suffix
from mahalcli.inputs.formats import DATA_SUFFIXES
from mahalcli.inputs.names import public_name
from mahalcli.inputs.opening import open_inputs, path_arguments
from mahalcli.inputs.options import ReadOptions, Wanted
from mahalcli.inputs.source import LABEL_NAMES
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.csv.layout import CsvLayout
from mahalcli.inputs.tables.guesses import named_labels
from mahalcli.inputs.tables.jsonl import JSON_LINES
from mahalcli.inputs.tables.lookup import require_column
from mahalcli.inputs.tables.opening import own_columns
from mahalcli.inputs.tables.table import STAGED_ROWS, Table
from mahalcli.inputs.verdicts import Verdicts, read_verdicts
from mahalcli.operations.batch import Reading, check_keywords, read_options
from mahalcli.output.rows.cleaned import cleaned_array, cleaned_batches, cleaned_csv, cleaned_jsonl
from mahalcli.storage.atomic import check_output, open_output

_SUFFIXES = {
    "CSV": (".csv", ".tsv", ".txt", ".vec"),
    "JSON Lines": (".jsonl", ".ndjson"),
    "Parquet": (".parquet", ".pq"),
    ".npy": (".npy",),
    ".npz": (".npz",),
}


class Cleaned(NamedTuple):
    rows: int  # that were written
    dropped: int
    relabelled: int


def clean(
    features: PathLike,
    output: PathLike,
    *,
    verdicts: Data,
    labels_key: str | None = None,
    **reading: Unpack[Reading],
) -> Cleaned:
    """Write the file again, as `mahal clean` does. The input is never replaced."""
    check_keywords(reading)
    said, target = read_verdicts(verdicts), public_name(output)
    how = read_options(reading, Wanted(labels_key=labels_key), None)
    opened, *others = open_inputs(features, how)
    if others or opened.contents is None:
        raise MahalError(f"{opened.argument}: is not one file with rows.", "Join its files first.")
    check_output(target, [opened.name, *(path_arguments(verdicts) or ())])
    try:
        with open_output(target) as raw, ExitStack() as stack:
            is_packed = target.endswith(".gz")
            stream: Any = (
                stack.enter_context(gzip.GzipFile("", "wb", 6, raw, 0)) if is_packed else raw
            )
            if isinstance(opened.contents, Table):
                label = _label(opened.contents, how, labels_key) if said.labels else None
                rows = _write_table(opened.contents, opened.file, said, label, target, stream)
            else:
                assert opened.file
                rows = _write_arrays(opened.file, said, labels_key, target, stream)
            said.check_within(opened.name, rows)
    except MahalError:
        raise
    except (ValueError, pa.ArrowException) as error:
        raise MahalError(
            f"{opened.name}: a corrected label does not fit the type of its labels.",
            f"Give labels like those that it has. The cause: {error}",
        ) from error
    return Cleaned(rows - len(said.bad), len(said.bad), len(said.labels))


def _label(table: Table, how: ReadOptions, key: str | None) -> Column:
    columns = own_columns(table, how)
    if column := next(iter(named_labels(columns)), None) if key is None else None:
        return column
    if key is None and len(columns) > 1:
        raise MahalError(f"{table.name}: no column is named as labels are.", "Pass --labels-key.")
    return require_column(table.name, columns, key or columns[0].key, "--labels-key")


def _form(target: str, *possible: str) -> str:
    """The first of the possible ones, unless the name asks for another."""
    asked = [form for form, suffixes in _SUFFIXES.items() if data_suffix(target) in suffixes]
    if data_suffix(target) in DATA_SUFFIXES and not {*asked} & {*possible}:
        names = " or ".join(_SUFFIXES[form][0] for form in possible)
        raise MahalError(
            f"{target}: this input is not written as {data_suffix(target)}.", f"End it in {names}."
        )
    return (asked or possible)[0]


def _write_table(
    table: Table, file: File | None, said: Verdicts, label: Column | None, target: str, stream: Any
) -> int:
    import pyarrow.csv
    import pyarrow.parquet

    rows = table.rows or sum(map(len, table.batches((), STAGED_ROWS)))
    is_csv = isinstance(table.layout, CsvLayout)
    if file and (is_csv or table.layout == JSON_LINES):
        _form(target, "CSV" if is_csv else "JSON Lines")
        with file.open_text(newline="") as lines:
            if is_csv:
                texts = cleaned_csv(lines, table.layout, said, label.position if label else 0, rows)
            else:
                texts = cleaned_jsonl(lines, said, label.path if label else ())
            encode = codecs.getincrementalencoder(getattr(lines, "encoding", ""))().encode
            while some := list(islice(texts, STAGED_ROWS)):
                stream.write(encode("".join(some)))
        return rows
    batches = cleaned_batches(table.batches(None, STAGED_ROWS), said, label)
    named = (
        pa.table(b.rename_columns([n or "" for n in table.header]) if table.header else b)
        for b in batches
    )
    first = next((each for each in named if len(each)), None) or pa.table({})
    is_parquet = _form(target, "Parquet", "CSV") == "Parquet"
    writer = pyarrow.parquet.ParquetWriter if is_parquet else pyarrow.csv.CSVWriter
    with writer(stream, first.schema) as opened:
        for each in chain([first], named):
            opened.write_table(each.cast(first.schema))
    return rows


def _write_arrays(
    file: File, said: Verdicts, key: str | None, target: str, stream: IO[bytes]
) -> int:
    """Cleans an array, or each array of an archive that has as many rows as its largest."""
    with file.open() as source:
        if source.read(2) not in (b"\x93N", b"PK"):
            raise MahalError(
                f"{file.name}: only NumPy's arrays can be cleaned.", "Save it as .npz."
            )
        source.seek(0)
        found = np.load(source, allow_pickle=False)
        arrays = {"labels": found} if isinstance(found, np.ndarray) else dict(found)
    said.check_within(file.name, rows := len(max(arrays.values(), key=np.size)))
    keys = (k for k in arrays if (k == key if key else k.lower() in LABEL_NAMES))
    label = next((k for k in keys if arrays[k].size == rows), None)
    if said.labels and not label:
        warn(f"{file.name} holds no labels. Clean the file of labels with the same verdicts.")
        said.labels.clear()
    for name in (name for name in arrays if arrays[name].shape[:1] == (rows,)):
        arrays[name] = cleaned_array(arrays[name], said, name == label)
    if _form(target, ".npy" if isinstance(found, np.ndarray) else ".npz") == ".npy":
        np.lib.format.write_array(stream, arrays["labels"])
    else:
        np.savez(stream, **arrays)
    return rows

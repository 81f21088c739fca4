"""Choosing a format for rows, and writing them in it."""

from collections.abc import Callable, Iterable
from pathlib import Path

from mahalcli.errors import MahalError, check_choice, warn
from mahalcli.output.rows.npy import write_npy
from mahalcli.output.rows.text import write_csv, write_jsonl
from mahalcli.storage.atomic import open_output
from mahalcli.storage.columns import Column
from mahalcli.storage.parquet import write_parquet

WRITERS: dict[str, Callable[..., None]] = {
    "csv": write_csv,
    "jsonl": write_jsonl,
    "npy": write_npy,
    "parquet": write_parquet,
}
_SUFFIXES = {f".{name}": name for name in WRITERS} | {".ndjson": "jsonl", ".pq": "parquet"}
_ANY_TEXT = ("", ".txt", ".out", ".log", ".dat", ".tmp")
# CSV under one of these names would mislead whatever opens it next.
_OTHER_FORMATS = (".json", ".npz", ".tsv", ".xlsx", ".xls", ".gz", ".zip", ".pt", ".safetensors")


def format_for(path: str) -> str:
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise MahalError(
            f"{path}: rows cannot be written as {suffix}.",
            "End the name in .csv, .jsonl, .npy or .parquet, or pass --format.",
        )
    if suffix not in (*_SUFFIXES, *_ANY_TEXT):
        warn(f"{path}: written as CSV, whatever its name says. Choose with --format.")
    return _SUFFIXES.get(suffix, "csv")


def write_rows(path: str, form: str, header: list[Column], batches: Iterable[list[Column]]) -> None:
    """`header` is a batch without rows."""
    check_choice("--format", form, tuple(WRITERS))
    with open_output(path) as output:
        if form in ("npy", "parquet"):
            output.check_binary(form)
        WRITERS[form](output, header, batches)

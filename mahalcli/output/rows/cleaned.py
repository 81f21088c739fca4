"""A file without some rows and with some other labels. Every other cell stays as it was written."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mahalcli.arrays import Array
from mahalcli.errors import MahalError
from mahalcli.inputs.tables.column import Column
from mahalcli.inputs.tables.csv.layout import ALIGNED, CsvLayout
from mahalcli.inputs.verdicts import Verdicts

_NEXT = re.compile('["}]')


def cleaned_csv(
    lines: IO[str], layout: CsvLayout, verdicts: Verdicts, column: int, rows: int
) -> Iterator[str]:
    """Yields the lines to keep. `rows` is the reader's count, so a footer is not taken for one."""
    yield from islice(lines, len(layout.preamble.splitlines()))
    is_aligned, bad = layout.delimiter == ALIGNED, set(verdicts.bad.tolist())
    row, taken = 0, list[str]()
    mark = re.escape(layout.delimiter)
    cell = rf' *"(?:[^"]|"")*" *|[^{mark}\r\n]*' if layout.has_quotes else rf"[^{mark}\r\n]*"
    before = rf"\s*(?:\S+\s+){{{column}}}" if is_aligned else rf"(?:(?:{cell}){mark}){{{column}}}"
    start = before + (r"(\S+)" if is_aligned else f"({cell})")

    needs_quotes = re.compile(f'["\r\n{mark}]').search

    def recorded() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    quoting: Any = csv.QUOTE_MINIMAL if layout.has_quotes else csv.QUOTE_NONE
    records: Iterable[list[str]] = map(str.split, recorded())
    if not is_aligned:
        records = csv.reader(recorded(), delimiter=layout.delimiter, quoting=quoting)
    for cells in records:
        text, cells = "".join(taken), [each.strip() for each in cells]
        taken.clear()
        is_filled = any(cells) or layout.width == 1
        is_row = len(cells) == layout.width and is_filled and cells != layout.header
        if row < rows and (is_row or (layout.has_blank_gaps and not cells)):
            if row in verdicts.labels and (old := re.match(start, text)):
                label = verdicts.labels[row]
                is_always_quoted = '"' in old[1] and not needs_quotes(cells[column])
                if is_always_quoted or needs_quotes(label):
                    label = '"' + label.replace('"', '""') + '"'
                text = text[: old.start(1)] + label + text[old.end(1) :]
            text, row = text * (row not in bad), row + 1
        yield text
    if row < rows:
        raise MahalError(
            "Its rows cannot be told apart as they are written.", "Save it as standard CSV."
        )


def cleaned_jsonl(lines: IO[str], verdicts: Verdicts, path: tuple[str, ...]) -> Iterator[str]:
    bad, row = set(verdicts.bad.tolist()), -1
    for line in lines:
        row += (is_row := bool(line.strip()))
        if is_row and row in verdicts.labels:
            yield _with_value(line, line.index("{"), path, verdicts.labels[row])
        elif not (is_row and row in bad):
            yield line


def _with_value(line: str, start: int, path: tuple[str, ...], label: str) -> str:
    """Sets the label in the JSON object at `start`. A label that was a number stays one."""
    decode, at = json.JSONDecoder().raw_decode, start
    while (key_at := _NEXT.search(line, at + 1)) and key_at[0] == '"':
        key, at = decode(line, key_at.start())
        begin = len(line) - len(line[at:].lstrip().removeprefix(":").lstrip())
        old, end = decode(line, begin)
        if key == path[0] and len(path) > 1 and isinstance(old, dict):
            return _with_value(line, begin, path[1:], label)
        if key == path[0]:
            is_bare = not isinstance(old, str) and re.fullmatch(
                "-?[0-9]+|true|false", label.lower()
            )
            new_text = label.lower() if is_bare else json.dumps(label, ensure_ascii=False)
            return line[:begin] + new_text + line[end:]
        at = end - 1
    return f"{line[: start + 1]}{json.dumps(path[0])}: {json.dumps(label)}, {line[start + 1 :]}"


def cleaned_batches(
    batches: Iterable[Any], verdicts: Verdicts, column: Column | None
) -> Iterator[Any]:
    start = 0
    for batch in batches:
        rows = np.arange(start, start := start + len(batch))
        if column and not verdicts.labels.keys().isdisjoint(rows.tolist()):
            j = batch.schema.get_field_index(column.path[0])
            kind, codes = batch[j].type, {name: str(k) for k, name in enumerate(column.value_names)}
            labels = [
                codes.get(text or "", text) for text in map(verdicts.labels.get, rows.tolist())
            ]
            plain = getattr(kind, "value_type", kind)
            new = pc.coalesce(pa.array(labels, pa.string()).cast(plain), batch[j].cast(plain))
            new = new if plain == kind else new.dictionary_encode().cast(kind)
            batch = batch.set_column(j, batch.schema.field(j), new)
        yield batch.filter(pa.array(~np.isin(rows, verdicts.bad)))


def cleaned_array(values: Array, verdicts: Verdicts, holds_labels: bool) -> Array:
    if holds_labels and verdicts.labels:
        texts = np.array(list(verdicts.labels.values()))
        holds_text = values.dtype.kind in "US"
        new = texts if holds_text else np.array([json.loads(text.lower()) for text in texts])
        values = values.astype(
            np.result_type(values, new) if values.dtype.kind == "U" else values.dtype
        )
        values[list(verdicts.labels)] = new.reshape(-1, *values.shape[1:])
    return np.delete(values, verdicts.bad, axis=0)

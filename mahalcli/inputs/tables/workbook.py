"""Spreadsheets. A sheet gives the result that its CSV does."""

import re
import zipfile
import zlib
from dataclasses import replace
from datetime import date, time
from functools import partial
from typing import IO, Any

import pyarrow as pa

from mahalcli.errors import MahalError, listed
from mahalcli.inputs.file import COPY_AGAIN, File, reporting_damage
from mahalcli.inputs.options import ReadOptions
from mahalcli.inputs.tables.cells import kind_of
from mahalcli.inputs.tables.csv.footer import LINES_ABOVE, footer_lines
from mahalcli.inputs.tables.csv.header import Row, find_data
from mahalcli.inputs.tables.csv.layout import FIRST_LINES
from mahalcli.inputs.tables.frames import column_of
from mahalcli.inputs.tables.table import Stage, Table

MOST_BYTES = 2**29  # unpacked
MOST_CELLS = 2**25  # in the rectangle around a sheet's values, which is held in memory
SAVE_AS = "Save the sheet as CSV or Parquet, which have no such limit."


def open_file(file: File, how: ReadOptions, previous: object) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    problem = "the workbook is damaged, truncated or locked"
    guard = reporting_damage(file.name, problem, CalamineError, zipfile.BadZipFile, zlib.error)
    with file.open() as stream, guard:
        _check_size(file, stream)
        stream.seek(0)
        sheet = _sheet(file.name, CalamineWorkbook.from_filelike(stream), how.sheet)
    return _table(file.name, [list(map(_value, row)) for row in sheet.to_python()], how)


def _table(name: str, rows: list[list[Any]], how: ReadOptions) -> Table:
    def cells(some: list[list[Any]]) -> list[Row]:
        return [["" if value is None else str(value).strip() for value in row] for row in some]

    if not (rows := [row for row in rows if any(value is not None for value in row)]):
        raise MahalError(f"{name}: the workbook is empty.", COPY_AGAIN)
    width = len(rows[0])
    first, header = find_data(name, cells(rows[:FIRST_LINES]), width, how)
    top = cells(rows[first : first + 20])
    is_numeric = [kind_of([row[j] for row in top]) == "number" for j in range(width)]
    footer = footer_lines(name, cells(rows[first:][-LINES_ABOVE:]), is_numeric, True)
    rows = rows[first : len(rows) - footer]
    arrays = {str(j): column_of([row[j] for row in rows]) for j in range(width)}
    names = tuple(header or [None] * width)
    table = Table(name, lambda *_: iter([pa.record_batch(arrays)]), names, header=names)
    return Stage().keep(replace(table, is_text=True))


def _check_size(file: File, stream: IO[bytes]) -> None:
    archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
    members = archive.infolist() if archive else []
    if (size := sum(member.file_size for member in members) or file.size) > MOST_BYTES:
        raise MahalError(
            f"{file.name}: unpacks to {size >> 20:,} MiB, over the limit of {MOST_BYTES >> 20}.",
            SAVE_AS,
        )
    for member in (m for m in members if re.fullmatch(r"xl/worksheets/[^/]*\.xml", m.filename)):
        assert archive
        rows, width = 1, 26
        with archive.open(member) as xml:
            for text in iter(partial(xml.read, 2**22), b""):
                # Cells and rows that have only a style hold nothing.
                cells = re.findall(rb'<c r="([A-Z]{1,3})([0-9]+)"[^>/]*>', text)
                rows = max(rows, *(int(number) for _, number in cells[-1:]), 0)
                for letters in {letters for letters, _ in cells}:
                    width = max(width, sum((c - 64) * 26**k for k, c in enumerate(letters[::-1])))
        if rows * width > MOST_CELLS:
            raise MahalError(
                f"{file.name}: a sheet spans {rows:,} rows of {width:,} columns, over the limit of "
                f"{MOST_CELLS:,} cells.",
                SAVE_AS,
            )


def _sheet(name: str, workbook: Any, wanted: str | None) -> Any:
    names = workbook.sheet_names
    if wanted is not None and wanted not in names and len(names) > 1:
        raise MahalError(
            f"{name}: has no sheet '{wanted}'.", f"Give --sheet one of: {listed(names)}."
        )
    if wanted in names:
        return workbook.get_sheet_by_name(wanted)
    shown = [s.name for s in workbook.sheets_metadata if str(s.visible).endswith("Visible")]
    sheets = [sheet for sheet in map(workbook.get_sheet_by_name, shown) if sheet.height]
    # A cover or a page of notes has one column, or one row.
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1] or sheets
    if not tables:
        raise MahalError(f"{name}: the workbook is empty.", COPY_AGAIN)
    if len(tables) > 1:
        raise MahalError(
            f"{name}: several sheets hold tables: {listed(sheet.name for sheet in tables)}.",
            "Name one with --sheet.",
        )
    return tables[0]


def _value(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    if isinstance(cell, date | time):
        return cell.isoformat()
    return None if cell == "" else cell

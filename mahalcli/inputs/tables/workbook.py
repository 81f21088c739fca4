"""Spreadsheets. A sheet is written out as CSV, and so gives the result that its CSV does."""

import csv
import io
import re
import zipfile
import zlib
from datetime import date, datetime, time
from functools import partial
from typing import IO, Any

from mahalcli.errors import MahalError, listed
from mahalcli.inputs.file import COPY_AGAIN, File, temporary_file
from mahalcli.inputs.source import Container, Request
from mahalcli.inputs.tables.csv import reader

MOST_BYTES = 2**29  # unpacked
MOST_CELLS = 2**25  # in the rectangle around a sheet's values, which is held in memory
SAVE_AS = "Save the sheet as CSV or Parquet, which have no such limit."


def open_file(file: File, request: Request, like: Container | None) -> Container:
    from python_calamine import CalamineError, CalamineWorkbook

    with file.open() as stream:
        try:
            _check_size(file, stream)
            stream.seek(0)
            sheet = _sheet(file.name, CalamineWorkbook.from_filelike(stream), request.sheet)
        except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
            raise MahalError(
                f"{file.name}: the workbook is damaged, truncated or locked ({error}).", COPY_AGAIN
            ) from error
    text = temporary_file(file.name, partial(_write_csv, sheet))
    return reader.open_file(text, request._replace(delimiter=","), like)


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
                rows = max(rows, *map(int, re.findall(rb'<row r="([0-9]+)"', text)), 0)
                for letters in set(re.findall(rb'<c r="([A-Z]{2,3})[0-9]+"[^>/]*>', text)):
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


def _cell(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return value.isoformat() if isinstance(value, datetime | date | time) else value


def _write_csv(sheet: Any, output: IO[bytes]) -> None:
    text = io.TextIOWrapper(output, "utf-8", newline="")
    csv.writer(text).writerows(
        map(_cell, row) for row in (sheet.iter_rows() if sheet.height else [[]])
    )
    text.detach()

"""A file of verdicts: what a person said of some rows of an input."""

from itertools import repeat
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, counted
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.formats import is_table
from mahalcli.inputs.opening import open_inputs
from mahalcli.inputs.options import ReadOptions


class Verdicts(NamedTuple):
    name: str
    bad: Array  # row numbers, ascending
    fine: Array
    labels: dict[int, str]  # the corrected ones, of fine rows
    file_rows: set[str]  # the length of the file that was reviewed, where that is stated

    def check_within(self, name: str, rows: int) -> None:
        remedy = "Give the file that was reviewed. Rows count from 0."
        if self.file_rows - {str(rows)}:
            stated = f"{self.name} is of a file with {min(self.file_rows)} rows"
            raise MahalError(f"{stated}, but {name} has {rows:,}.", remedy)
        if (last := max([-1, *self.bad[-1:], *self.fine[-1:]])) >= rows:
            raise MahalError(
                f"{self.name} has a verdict on row {last}, but {name} has {counted(rows, 'row')}.",
                remedy,
            )


def read_verdicts(source: Data) -> Verdicts:
    from mahalcli.inputs.tables.opening import cell_texts

    opened = open_inputs(source, how := ReadOptions(names=("row", "verdict", "label")))[0]
    name, cells = opened.name, cell_texts(opened.contents, how) if is_table(opened.contents) else {}
    if "copy_of" in cells:  # a list of copies, each of which is to go
        cells = {"row": cells.get("row", []), "verdict": ["bad"] * len(cells["copy_of"])}
    if not cells.keys() >= {"row", "verdict"}:
        raise MahalError(
            f"{name} needs the columns row and verdict.", "Save it from a review page."
        )
    said: dict[int, tuple[str, str]] = {}
    for row, verdict, label in zip(
        cells["row"], cells["verdict"], cells.get("label", repeat("")), strict=False
    ):
        if not (verdict := verdict.lower() or "fine" * bool(label)):
            continue
        if verdict not in ("fine", "bad") or not (row := row.removesuffix(".0")).isdecimal():
            raise MahalError(
                f"{name}: '{verdict}' for row '{row}' is no verdict.",
                "Give a row's number, and fine or bad.",
            )
        if said.setdefault(int(row), (verdict, label)) != (verdict, label):
            raise MahalError(f"{name} has two verdicts on row {row}.", "Keep one of them.")
    bad, fine = (sorted(r for r in said if said[r][0] == kind) for kind in ("bad", "fine"))
    lengths = {cell.removesuffix(".0") for cell in cells.get("file_rows", ()) if cell}
    labels = {row: said[row][1] for row in fine if said[row][1]}
    return Verdicts(name, np.array(bad, int), np.array(fine, int), labels, lengths)

"""Fails where codes or texts take a form that they hardly ever had."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gate.base import Counts, Gate
from mahalcli.gate.rows import BatchRows
from mahalcli.gate.shares import Kind, Marks, ShareTest

RARE = 0.05  # the usual share of rows, at most, of a form that is a sign of a fault
HARMLESS = 0.03
OUTER_SHARE = 0.01  # of the values, at each end, that may be shorter or longer than is usual
_FORMS: dict[str, tuple[str, Callable[[str], object]]] = {
    "lower case": ("starts in lower case", lambda text: text[:1].islower()),
    "upper case": ("starts in upper case", lambda text: text[:1].isupper()),
    "no letters": ("has no letters", lambda text: text.lower() == text.upper()),
    "digits": ("has digits", re.compile("[0-9]").search),
    "no digits": ("has no digits", re.compile("[^0-9]*").fullmatch),
    "not ASCII": ("has characters beyond ASCII", lambda text: not text.isascii()),
    "padded": ("has spaces around it", lambda text: text != text.strip()),
}


def _texts(rows: BatchRows, column: str) -> tuple[list[str], Array]:
    """The distinct ones, and each row's position among them. A gap is the empty text."""
    codes, places = np.unique(rows.cells[column], return_inverse=True)
    return [rows.texts.get(code, "") for code in codes.tolist()], places


class Formats(ShareTest):
    name, topic, rank = "formats", "Formats", 50
    all_well = "Codes and texts have their usual forms."
    kinds: ClassVar = {
        "stand-in": Kind("is 0 or less", commonest=0.001),
        "shorter": Kind("is shorter than usual", HARMLESS, RARE),
        "longer": Kind("is longer than usual", HARMLESS, RARE),
        **{kind: Kind(verb, HARMLESS, RARE) for kind, (verb, _) in _FORMS.items()},
    }

    def applies(self, gate: Gate) -> bool:
        return any(field.role == "unused" for field in gate.watched("text", "number"))

    def learn(self, gate: Gate, sample: BatchRows, counts: Counts) -> tuple[Any, dict[str, str]]:
        lengths, words = {}, {}
        for field in gate.watched("text"):
            if field.role != "unused" or field.name not in sample.cells:
                continue
            texts, places = _texts(sample, field.name)
            if (sizes := np.array(list(map(len, texts)))[places]).any():
                ends = np.quantile(
                    sizes[sizes > 0], [OUTER_SHARE, 1 - OUTER_SHARE], method="nearest"
                )
                low, high = ends.tolist()
                # A counter gains a digit one day.
                lengths[field.name] = low, high + int(texts[0][-1:].isdigit())
                words[field.name] = (
                    f"{low} characters" if low == high else f"{low} to {high} characters"
                )
        return lengths, words

    def marks(self, gate: Gate, rows: BatchRows) -> Marks:
        for field in gate.watched("number"):
            if field.is_code and field.name in rows.cells:
                yield "stand-in", field.name, rows.cells[field.name] <= 0
        for column, (low, high) in gate.learnt(self.name).items():
            if column in rows.cells:
                texts, places = _texts(rows, column)
                sizes = np.fromiter(map(len, texts), int, len(texts))
                yield "shorter", column, ((sizes > 0) & (sizes < low))[places]
                yield "longer", column, (sizes > high)[places]
                for kind in filter(partial(self._is_watched, gate, column), _FORMS):
                    has_form = np.array([bool(_FORMS[kind][1](text)) for text in texts])
                    yield kind, column, (has_form & (sizes > 0))[places]

    def _is_watched(self, gate: Gate, column: str, kind: str) -> bool:
        return self.usual_shares(gate, kind)[0].get(column, 0) <= RARE


TEST = Formats()

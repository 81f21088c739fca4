"""The page on which a person reviews the strangest rows, and gives verdicts."""

import base64
import json
from hashlib import sha256
from importlib.resources import files
from typing import Any

from mahalcli.errors import MahalError
from mahalcli.model.scores import Scores
from mahalcli.operations.audit import Suspects
from mahalcli.operations.review import Review
from mahalcli.operations.stream import ScoreStream
from mahalcli.output.reports.pages import render
from mahalcli.text import MOST_CELLS, as_text

SENTENCE_WORDS = 4


def review_report(found: ScoreStream | Suspects) -> str:
    """Makes the page for an `audit`, or for a stream that has ended. Each needs `review=True`."""
    if (review := found.review) is None:
        raise MahalError("There is no review: pass review=True.")
    has_labels = isinstance(found, ScoreStream) and not found.detector.settings.no_labels
    script = files(__package__).joinpath("review.js").read_text("utf-8")
    cards = [_card(review, k, has_labels) for k in range(len(review.rows))]
    return render(
        "review.html",
        review=review,
        is_audit=isinstance(found, Suspects),
        has_images=bool(review.encoder and review.encoder.kind == "image"),
        cards=cards,
        identity=_digest(repr((review.name, cards))),  # under which a browser keeps the verdicts
        script=script,
        script_hash=_digest(script),  # the page may run this script, and no other
    )


def _digest(text: str) -> str:
    return base64.b64encode(sha256(text.encode(errors="replace")).digest()).decode()


def _card(review: Review, k: int, has_labels: bool) -> dict[str, Any]:
    rows = review.rows
    cells = {} if rows.id is None else {"id": as_text(rows.id[k])}
    cells |= {name: as_text(values[k]) for name, values in rows.kept.items()}
    card: dict[str, Any] = {"row": int(rows.row[k]), "wrong": None, "is_flagged": True}
    card["label"] = ""
    if isinstance(rows, Suspects):
        card["reason"] = f"Labelled {rows.label[k]}, but looks like {rows.suggested[k]}"
        card |= {"label": json.dumps(str(rows.suggested[k])), "label_text": rows.suggested[k]}
        card["figure"] = f"margin {rows.margin[k]:.3g}"
    elif isinstance(rows, Scores):
        card |= _verdict(rows, k, has_labels, review)
    main = review.encoder.column if review.encoder else None
    if main not in cells and not card["wrong"]:
        main = max(cells, key=lambda name: cells[name].count(" "), default=None)
        main = main if main and cells[main].count(" ") + 1 >= SENTENCE_WORDS else None
    card["main"] = cells.pop(main or "", "")
    shown = {*list(cells)[:MOST_CELLS], card["wrong"]}
    return card | {"cells": {name: text for name, text in cells.items() if name in shown}}


def _verdict(scores: Scores, k: int, has_labels: bool, review: Review) -> dict[str, Any]:
    if scores.invalid[k]:
        kind = review.encoder.kind if review.encoder else None
        reasons = {"text": "The text is empty", "image": "The image cannot be read"}
        return {"reason": reasons.get(kind or "", "It holds NaN or infinity"), "figure": "no score"}
    is_flagged, reason, wrong = bool(scores.flagged[k]), "", None
    if scores.cell is not None and scores.reason is not None and is_flagged:
        reason, wrong = scores.reason[k], scores.cell[k]
    elif has_labels:
        reason = f"Nearest to {scores.label[k]}"
    figure = f"p = {scores.p_value[k]:.2g}"
    return {"reason": reason, "figure": figure, "wrong": wrong, "is_flagged": is_flagged}

"""A stream of scores to wherever it was asked for, and its summary."""

import os
from typing import Annotated

import numpy as np

from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import say, width_of
from mahalcli.cli.display.row_tables import choose_format, rows_shown, write_table
from mahalcli.cli.display.terminal import histogram_lines
from mahalcli.cli.session import check_outputs, stderr_is_terminal
from mahalcli.errors import counted
from mahalcli.model.scores import Scores
from mahalcli.operations.stream import ScoreStream
from mahalcli.output.rows.columns import score_columns
from mahalcli.output.rows.formats import WRITERS
from mahalcli.output.rows.score_files import is_directory, write_scores
from mahalcli.storage.atomic import STANDARD_OUTPUT

Output = Annotated[
    str | None,
    shared.file(
        "-o",
        "--output",
        help="Write here. The extension picks the format; DIR/ gets a file per shard.",
    ),
]
Format = Annotated[
    str | None,
    shared.choice("--format", ("table", *WRITERS), "Default: table on a terminal, else csv."),
]


class Destination:
    """Checked before the work starts."""

    def __init__(
        self, output: str | None, form: str | None, page: str | None, *inputs: str | None
    ) -> None:
        per_shard = output is not None and is_directory(output)
        check_outputs([None if per_shard else output, page], *inputs)
        self.output = output
        self.form = (form or "csv") if per_shard else choose_format(form, output)
        self.is_table = self.form == "table" and not per_shard
        # Rows that scroll past on the terminal would tear a progress bar.
        self.scrolls = not self.is_table and output is None and os.isatty(1)

    def write(self, stream: ScoreStream) -> None:
        if self.is_table:
            _write_table(stream, self.output)
        else:
            write_scores(stream, self.output or STANDARD_OUTPUT, self.form)

    def summarise(self, stream: ScoreStream, verdicts: str, quiet: bool) -> None:
        if quiet or not (self.output or stderr_is_terminal()):
            return
        tally, calibration = stream.tally, stream.detector.calibration
        where = f" into {self.output}" if self.output else ""
        lines = [
            f"Scored {counted(tally.rows, 'row')}{where}. {verdicts if tally.rows else ''}".strip()
        ]
        if self.is_table and tally.rows - tally.invalid > 1:
            scores = tally.sample.columns()[1]
            alpha = stream.selection.alpha
            threshold = calibration.threshold(alpha) if calibration and alpha else None
            if (scores := scores[~np.isnan(scores)]).size:
                histogram = histogram_lines({"share of rows": scores}, threshold, width_of(2))
                lines = ["", *lines, *histogram]
        say(*lines)


def flagged(stream: ScoreStream) -> str:
    tally = stream.tally
    return f"Flagged {tally.flagged:,} ({tally.flagged / max(tally.rows, 1):.1%})"


def _write_table(stream: ScoreStream, output: str | None) -> None:
    most, total, parts = rows_shown(stream.selection.top), 0, [stream.empty()]
    for scores in stream:
        if total < most and len(scores):
            parts.append(scores.select(slice(most - total)))
        total += len(scores)
    notes = ["Higher scores are more in-distribution."]
    if total > most and stream.selection.top is None:
        notes.append("For the strangest rows, use --top 20.")
    columns, detector = score_columns(Scores.join(parts)), stream.detector
    if detector.table:  # whose reason says it all, in a sentence
        said = {"cell", "value", "expected", "top_columns", "runner_up"}
        said |= {"class"} if detector.settings.no_labels else set()
        columns = [column for column in columns if column.name not in said]
    write_table(columns, total, output, [" ".join(notes)])

import os
from typing import Annotated

import numpy as np
from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.messages import say
from mahalcli.cli.display.row_tables import choose_format, rows_shown, write_table
from mahalcli.cli.display.terminal import histogram_lines, width_of
from mahalcli.cli.session import check_outputs, open_engine, stderr_is_terminal
from mahalcli.errors import counted
from mahalcli.model.calibration import DEFAULT_ALPHA
from mahalcli.model.scores import Scores
from mahalcli.operations.score import DTYPES, ScoreStream
from mahalcli.output.rows.columns import score_columns
from mahalcli.output.rows.formats import WRITERS
from mahalcli.output.rows.score_files import is_directory
from mahalcli.storage.atomic import STANDARD_OUTPUT


def command(
    features: shared.Batch,
    model: shared.Model = shared.DEFAULT_MODEL,
    output: Annotated[
        str | None,
        shared.file(
            "-o",
            "--output",
            help="Write here. The extension picks the format; DIR/ gets a file per shard.",
        ),
    ] = None,
    form: Annotated[
        str | None,
        shared.choice("--format", ("table", *WRITERS), "Default: table on a terminal, else csv."),
    ] = None,
    per_class: Annotated[bool, Option("--per-class", help="A score for every class.")] = False,
    alpha: shared.Alpha = DEFAULT_ALPHA,
    only_ood: Annotated[bool, Option("--only-ood", help="Only the flagged rows.")] = False,
    top: Annotated[int | None, Option(metavar="K", help="Only the K lowest scores.")] = None,
    ids: shared.Ids = None,
    ids_key: shared.IdsKey = None,
    explain: Annotated[
        bool, Option("--explain", help="Add the reason, the runner-up class and the top columns.")
    ] = False,
    dtype: Annotated[
        str, shared.choice("--dtype", DTYPES, "float32 is faster, and right to about 5 digits.")
    ] = "float64",
    features_key: shared.FeaturesKey = None,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Score rows. Higher means more in-distribution.

    A row is flagged (ood) when its p_value is at most --alpha.

    \b
    Example:
      mahal score new.npy -o scores.csv
      mahal score new.npy --top 20 --ids texts.txt --explain
    """
    detector = mahalcli.load(model)
    per_shard = output is not None and is_directory(output)
    check_outputs([None if per_shard else output], *features, model, ids)
    form = (form or "csv") if per_shard else choose_format(form, output)
    # Rows that scroll past on the terminal would tear a progress bar.
    scrolls = form != "table" and output is None and os.isatty(1)
    with open_engine(quiet or scrolls, threads, scheduler) as engine:
        stream = mahalcli.stream_scores(
            detector,
            features,
            alpha=alpha,
            per_class=per_class,
            only_ood=only_ood,
            top=top,
            explain=explain,
            ids=ids,
            ids_key=ids_key,
            dtype=dtype,
            features_key=features_key,
            engine=engine,
        )
        del detector  # its training statistics are as large as all that scoring needs
        if form == "table" and not per_shard:
            _write_table(stream, output)
        else:
            mahalcli.write_scores(stream, output or STANDARD_OUTPUT, form)
    if not quiet and (output or stderr_is_terminal()):
        say(*_summary(stream, output, with_histogram=form == "table"))


def _write_table(stream: ScoreStream, output: str | None) -> None:
    most, total, parts = rows_shown(stream.selection.top), 0, [stream.empty()]
    for scores in stream:
        if total < most and len(scores):
            parts.append(scores.select(slice(most - total)))
        total += len(scores)
    notes = ["Higher scores are more in-distribution."]
    if total > most and stream.selection.top is None:
        notes.append("For the strangest rows, use --top 20.")
    write_table(score_columns(Scores.join(parts)), total, output, [" ".join(notes)])


def _summary(stream: ScoreStream, output: str | None, with_histogram: bool) -> list[str]:
    tally, calibration, alpha = stream.tally, stream.detector.calibration, stream.selection.alpha
    summary = f"Scored {counted(tally.rows, 'row')}" + (f" into {output}." if output else ".")
    if not calibration:
        summary += " No verdicts: the model has no calibration; run `mahal calibrate`."
    elif tally.rows:
        summary += (
            f" Flagged {tally.flagged:,} ({tally.flagged / tally.rows:.1%}); "
            f"clean data would give about {100 * alpha:g}%."
        )
    if not with_histogram or tally.rows - tally.invalid < 2:
        return [summary]
    scores = tally.sample.columns()[1]
    scores = scores[~np.isnan(scores)]
    threshold = calibration.threshold(alpha) if calibration else None
    chart = (
        histogram_lines({"share of rows": scores}, threshold, width_of(2)) if scores.size else []
    )
    return ["", summary, *chart]

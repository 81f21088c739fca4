from typing import Annotated, Any

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.display.scored_rows import Destination, Format, Output, flagged
from mahalcli.cli.session import open_engine
from mahalcli.errors import MahalError
from mahalcli.operations.score import DTYPES
from mahalcli.operations.stream import ScoreStream
from mahalcli.output.rows.score_files import write_answers
from mahalcli.storage.atomic import is_stream, write_text

MAIN = "model", "output", "top", "only_ood", "alpha"


def command(
    features: shared.Batch,
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    output: Output = None,
    form: Format = None,
    html: shared.Page = None,
    selection: shared.Selection,
    fdr: Annotated[
        float | None,
        Option(metavar="SHARE", help="The share of flags that may be false, in place of --alpha."),
    ] = None,
    line_by_line: Annotated[
        bool, Option("--stream", help="Answer each line of JSON Lines as it arrives.")
    ] = False,
    side: shared.Side,
    dtype: Annotated[
        str, shared.choice("--dtype", DTYPES, "float32 is faster, and right to about 5 digits.")
    ] = "float64",
    reading: shared.Reading,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Score rows. Higher means more in-distribution.

    A row is flagged (ood) when its p_value is at most --alpha.

    \b
    Example:
      mahal score new.npy --top 20 --ids texts.txt --explain
      mahal score log.jsonl.gz --only-ood --keep request_id,text -o queue.csv
      tail -f log.jsonl | mahal score - --stream --keep request_id
    """
    detector = mahalcli.load(model)
    options: Any = {
        "fdr": fdr,
        "dtype": dtype,
        "review": bool(html),
        **selection,
        **side,
        **reading,
    }
    if line_by_line:
        from mahalcli.operations.score_lines import score_lines

        _check_streamable(features, output, form, scheduler=scheduler, html=html, **options)
        with open_engine(True, threads):
            write_answers(score_lines(detector, features[0], options), output)
        return
    destination = Destination(output, form, html, *features, model, side.get("ids"))
    if destination.is_table and not output:
        options |= text_to_show(detector, features, side, reading)
    with open_engine(quiet or destination.scrolls, threads, scheduler) as engine:
        stream = mahalcli.stream_scores(detector, features, engine=engine, **options)
        del detector  # its training statistics are as large as all that scoring needs
        destination.write(stream)
    if html:
        write_text(html, mahalcli.review_report(stream))
    destination.summarise(stream, _verdicts(stream), quiet)


def _check_streamable(
    features: list[str], output: str | None, form: str | None, **options: Any
) -> None:
    for flag in filter(options.get, ("top", "fdr", "ids", "scheduler", "html")):
        raise MahalError(f"--{flag} cannot work a line at a time.", "Leave it or --stream out.")
    if len(features) > 1 or form not in (None, "jsonl") or (output and not is_stream(output)):
        raise MahalError(
            "--stream reads one input, and writes JSON Lines to standard output or a pipe.",
            "Give it one file or -, and redirect its output with >.",
        )


def _verdicts(stream: ScoreStream) -> str:
    tally, alpha, fdr = stream.tally, stream.selection.alpha, stream.selection.fdr
    if not stream.detector.calibration:
        return "No verdicts: the model has no calibration; run `mahal calibrate`."
    false = min(round(alpha * (tally.rows - tally.invalid)), tally.flagged - tally.invalid)
    expected = f"clean data would give about {100 * alpha:g}%"
    rule = f"--fdr {fdr:g} flags p <= {alpha:.2g}" if fdr else expected
    return f"{flagged(stream)}, of which about {false:,} are expected false alarms; {rule}."

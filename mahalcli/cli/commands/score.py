from typing import Annotated

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.scored_rows import Destination, Format, Output, flagged
from mahalcli.cli.session import open_engine
from mahalcli.operations.score import DTYPES, ScoreStream


def command(
    features: shared.Batch,
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    output: Output = None,
    form: Format = None,
    selection: shared.Selection,
    fdr: Annotated[
        float | None,
        Option(metavar="SHARE", help="The share of flags that may be false, in place of --alpha."),
    ] = None,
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
    """
    detector = mahalcli.load(model)
    destination = Destination(output, form, *features, model, side.get("ids"))
    with open_engine(quiet or destination.scrolls, threads, scheduler) as engine:
        stream = mahalcli.stream_scores(
            detector, features, fdr=fdr, dtype=dtype, engine=engine, **selection, **side, **reading
        )
        del detector  # its training statistics are as large as all that scoring needs
        destination.write(stream)
    destination.summarise(stream, _verdicts(stream), quiet)


def _verdicts(stream: ScoreStream) -> str:
    tally, alpha, fdr = stream.tally, stream.selection.alpha, stream.selection.fdr
    if not stream.detector.calibration:
        return "No verdicts: the model has no calibration; run `mahal calibrate`."
    false = min(round(alpha * (tally.rows - tally.invalid)), tally.flagged - tally.invalid)
    rule = (
        f"--fdr {fdr:g} flags p <= {alpha:.2g}"
        if fdr
        else f"clean data would give about {100 * alpha:g}%"
    )
    return f"{flagged(stream)}, of which about {false:,} are expected false alarms; {rule}."

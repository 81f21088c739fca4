from typing import Annotated, Any

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.display.messages import say
from mahalcli.cli.display.row_tables import choose_format, write_list
from mahalcli.cli.session import check_outputs, open_engine
from mahalcli.errors import counted
from mahalcli.model.settings import CLOSED_FORM
from mahalcli.output.rows.columns import audit_columns
from mahalcli.storage.atomic import write_text

FORMATS = ("table", "csv", "jsonl", "parquet")

MAIN = "top", "html", "ids", "keep", "output"


def command(
    features: shared.Features,
    labels: shared.Labels = None,
    *,
    top: Annotated[int | None, Option(metavar="K", help="Only the K most suspicious.")] = None,
    side: shared.Side,
    output: shared.RowsOutput = None,
    html: shared.Page = None,
    form: Annotated[
        str | None, shared.choice("--format", FORMATS, "Default: table on a terminal, else csv.")
    ] = None,
    covariance: Annotated[str, shared.covariance(CLOSED_FORM)] = "oas",
    whitening: shared.Whitening,
    labelling: shared.Labelling,
    reading: shared.Reading,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """List training rows whose label looks wrong.

    \b
    Example:
      mahal audit train.npy labels.npy --top 20 --ids texts.txt
    """
    form = choose_format(form, output)
    if form not in FORMATS:
        raise mahalcli.MahalError(f"{form} cannot hold labels.", "Use .csv, .jsonl or .parquet.")
    check_outputs([output, html], features, labels, side.get("ids"))
    options: Any = side | whitening | labelling | reading | {"top": top, "covariance": covariance}
    if form == "table" and not output:
        options |= text_to_show(None, [features], side, reading)
    with open_engine(quiet, threads) as engine:
        suspects = mahalcli.audit(features, labels, review=bool(html), engine=engine, **options)
    if html:
        write_text(html, mahalcli.review_report(suspects))
    note = "The margin is how much higher the suggested class scores, with the row left out."
    note = note if len(suspects) else "No label looks wrong."
    write_list(suspects, audit_columns, form, output, top, note)
    if not quiet:
        count = counted(wrong := suspects.probably_wrong, "label")
        say(f"About {count} may be wrong in all." if wrong else "Probably no label is wrong.")

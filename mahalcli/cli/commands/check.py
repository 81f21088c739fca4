from typing import Any

from typer import Context

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.session import open_engine
from mahalcli.cli.settings_file import RULES
from mahalcli.cli.verdicts import Limits, Reports, report_verdict

MAIN = "model", "html", "junit", "strict", "skip"


def command(
    context: Context,
    features: shared.Batch,
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    by: shared.By = None,
    limits: Limits,
    reports: Reports,
    side: shared.Side,
    reading: shared.Reading,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Pass or fail a batch, and say what changed.

    Exits 0 if it passes, 1 if it fails, and 2 on an error. What no season explains fails, and a
    change that may be natural is a warning. Rows are split into periods as the model's were.

    \b
    Example:
      mahal check today.csv
      mahal check batch.npy --junit report.xml --html report.html
    """

    def judge() -> tuple[Any, bool]:
        detector = mahalcli.load(model)
        encoder, text = detector.encoding.encoder, {}
        shows_images = bool("html" in reports and encoder and encoder.kind == "image")
        if reports["form"] == "table" or shows_images:
            text = text_to_show(detector, features, side, reading, is_asked=shows_images)
        options = {"by": by, **context.meta.get(RULES, {}), **limits, **side, **reading}
        with open_engine(quiet, threads, scheduler) as engine:
            return mahalcli.check(detector, features, engine=engine, **options, **text), bool(text)

    report_verdict(judge, reports, features, model, side.get("ids"), quiet=quiet)

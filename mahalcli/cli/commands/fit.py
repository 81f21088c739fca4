from typing import Annotated, Any

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.options import Fitting
from mahalcli.cli.session import model_output, open_engine
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.settings import COVARIANCES

MAIN = "output", "text", "exclude", "by", "auto"


class Storing(shared.Group):
    calibration_rows: Annotated[
        int, Option(metavar="N", help="Calibrate on at most N rows. More allow a finer --alpha.")
    ] = CALIBRATION_ROWS
    store_rows: Annotated[int, Option(metavar="N", help="Keep N of the rows in the model.")] = 0
    ids: Annotated[
        str | None, shared.file("--ids", help="One id per row, to name the rows of --store-rows.")
    ] = None
    ids_key: shared.IdsKey = None


def command(
    features: shared.Features,
    labels: shared.Labels = None,
    *,
    output: Annotated[
        str, shared.file("-o", "--output", help="Where to save the model.")
    ] = shared.DEFAULT_MODEL,
    fitting: Fitting,
    covariance: Annotated[str | None, shared.covariance(COVARIANCES)] = None,
    layers: Annotated[
        str | None,
        Option(metavar="A,B", help="Arrays or list columns that each get their own Gaussians."),
    ] = None,
    by: shared.By = None,
    knowing: shared.Knowing,
    storing: Storing,
    labelling: shared.Labelling,
    reading: shared.Reading,
    force: shared.Force = False,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Fit, calibrate and save a model.

    Features with labels get the textbook method, and anything else the settings that suit it. From
    a column of times it also learns how normal periods vary, for `mahal check`.

    \b
    Example:
      mahal fit train.npy labels.npy
      mahal fit history.csv
      mahal fit tickets.csv --text message
    """
    model_output(output, output, force, features, labels, storing.get("ids"))
    options: Any = fitting | knowing | labelling | reading | storing
    options |= {"covariance": covariance, "layers": layers or (), "by": by}
    with open_engine(quiet, threads, scheduler) as engine:
        detector = mahalcli.fit(features, labels, engine=engine, **options)
        save_model(detector, output, force, quiet)

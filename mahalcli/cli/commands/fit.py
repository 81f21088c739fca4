from typing import Annotated

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.session import model_output, open_engine
from mahalcli.model.calibration import CALIBRATION_ROWS
from mahalcli.model.settings import COVARIANCES


def command(
    features: shared.Features,
    labels: shared.Labels = None,
    *,
    output: Annotated[
        str, shared.file("-o", "--output", help="Where to save the model.")
    ] = shared.DEFAULT_MODEL,
    method: shared.Method = "mahalanobis",
    covariance: Annotated[str, shared.covariance(COVARIANCES)] = "empirical",
    whitening: shared.Whitening,
    clusters: shared.Clusters = None,
    no_labels: shared.NoLabels = False,
    calibration_rows: Annotated[
        int, Option(metavar="N", help="Calibrate on at most N rows. More allow a finer --alpha.")
    ] = CALIBRATION_ROWS,
    store_rows: Annotated[
        int, Option(metavar="N", help="Keep N rows, so that update and merge calibrate again.")
    ] = 0,
    labelling: shared.Labelling,
    reading: shared.Reading,
    force: shared.Force = False,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """Fit, calibrate and save a model.

    \b
    Example:
      mahal fit train.npy labels.npy
      mahal fit train.npy --clusters auto --method combined --normalize -o texts.npz
    """
    model_output(output, output, force, features, labels)
    with open_engine(quiet, threads, scheduler) as engine:
        detector = mahalcli.fit(
            features,
            labels,
            covariance=covariance,
            method=method,
            no_labels=no_labels,
            clusters=clusters,
            calibration_rows=calibration_rows,
            store_rows=store_rows,
            engine=engine,
            **whitening | labelling | reading,
        )
        save_model(detector, output, force, quiet)

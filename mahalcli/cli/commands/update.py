from typing import Annotated

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.session import guard_for, model_output, open_engine
from mahalcli.errors import MahalError

MAIN = "model", "output", "verdicts", "labels_key"


def command(
    features: shared.Features,
    labels: shared.Labels = None,
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    output: shared.NewModel = None,
    verdicts: Annotated[
        str | None,
        shared.file("--verdicts", help="Learn only from these, as a review page saves them."),
    ] = None,
    no_labels: shared.NoLabels = False,
    labelling: shared.Labelling,
    reading: shared.Reading,
    force: shared.Force = False,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Add rows, or new classes, to a model.

    Its Gaussians are then those of one fit on all the rows, and it still gives verdicts.

    \b
    Example:
      mahal update more.npy more_labels.npy
      mahal update batch.npy --verdicts verdicts.csv
    """
    guard, detector = guard_for(output, model), mahalcli.load(model)
    if no_labels and not detector.settings.no_labels:
        raise MahalError(f"{model} has classes.", "Give labels, without --no-labels.")
    output = model_output(output, model, force, features, labels, verdicts)
    with open_engine(quiet, threads) as engine:
        detector = mahalcli.update(
            detector, features, labels, verdicts=verdicts, engine=engine, **labelling, **reading
        )
        save_model(detector, output, force, quiet, guard)

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import save_model
from mahalcli.cli.session import guard_for, model_output, open_engine

MAIN = "model", "output", "by"


def command(
    features: shared.Batch,
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    output: shared.NewModel = None,
    by: shared.By = None,
    drop_invalid: shared.DropInvalid = False,
    reading: shared.Reading,
    force: shared.Force = False,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
) -> None:
    """Calibrate again, on held-out in-distribution rows.

    Scores stay the same; p-values and verdicts change. Do not give it the training rows.

    \b
    Example:
      mahal calibrate validation.npy
      mahal calibrate last_month.parquet --by date
    """
    guard, detector = guard_for(output, model), mahalcli.load(model)
    output = model_output(output, model, force, *features)
    with open_engine(quiet, threads) as engine:
        detector = mahalcli.calibrate(
            detector, features, by=by, drop_invalid=drop_invalid, engine=engine, **reading
        )
        save_model(detector, output, force, quiet, guard)

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.summaries import model_lines
from mahalcli.cli.display.terminal import show, show_json, show_table

SHOWN_COLUMNS = 60

MAIN = "model", "form"


def command(
    model: shared.Model = shared.DEFAULT_MODEL,
    form: shared.ReportFormat = "table",
    quiet: shared.Quiet = False,
) -> None:
    """Describe a model.

    \b
    Example:
      mahal inspect -m model.npz --format json
    """
    detector = mahalcli.load(model)
    about = detector.describe()
    if form == "json":
        show_json(about)
    else:
        show(f"{model} (format version {about['format_version']})", *model_lines(detector))
        if about["facts"]:
            show("", "What held in training:", *(f"  {x}" for x in about["facts"][:SHOWN_COLUMNS]))
        if about["schema"]:
            show("")
            show_table(about["schema"][:SHOWN_COLUMNS], ())
            if len(about["schema"]) > SHOWN_COLUMNS:
                show("For all the columns, use --format json.")

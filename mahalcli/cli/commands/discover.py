import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import mahalcli
from mahalcli.cli import options as shared
from mahalcli.cli.display.examples import text_to_show
from mahalcli.cli.display.messages import say
from mahalcli.cli.display.summaries import model_flag
from mahalcli.cli.display.terminal import show, show_json
from mahalcli.cli.session import check_outputs, open_engine
from mahalcli.errors import MahalError, counted, warn
from mahalcli.output.rows.columns import member_columns
from mahalcli.output.rows.formats import format_for, write_rows
from mahalcli.storage.model_file import is_model_file
from mahalcli.text import shortened

if TYPE_CHECKING:
    from mahalcli.operations.discover import Discovery

MAIN = "model", "output", "name", "keep", "ids"


def command(
    features: shared.Batch,
    *,
    model: shared.Model = shared.DEFAULT_MODEL,
    output: Annotated[
        str | None,
        shared.file(
            "-o", "--output", help="The members: as rows, or as an .npz for `mahal update`."
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(
            metavar="GROUP=LABEL", help="Write this group to the .npz, so labelled. Repeatable."
        ),
    ] = None,
    by: shared.By = None,
    form: shared.ReportFormat = "table",
    side: shared.Side,
    reading: shared.Reading,
    threads: shared.Threads = None,
    scheduler: shared.Scheduler = None,
    quiet: shared.Quiet = False,
) -> None:
    """List the new classes in a batch.

    Exits 0 whatever it finds.

    \b
    Example:
      mahal discover batch.npy --ids texts.txt
      mahal discover batch.npy -o new.npz --name 1=lost_card && mahal update new.npz
    """
    names = _names(name or [])
    is_archive = output is not None and Path(output).suffix.lower() == ".npz"
    if names and not is_archive:
        raise MahalError("--name labels the rows of an .npz.", "Add -o new.npz.")
    rows_format = format_for(output) if output and not is_archive else None
    if rows_format == "npy" or (output and is_archive and is_model_file(output)):
        raise MahalError(
            f"{output} is a model, or cannot hold groups.", "Give -o a new .csv or .npz."
        )
    check_outputs([output], *features, model, side.get("ids"))
    detector = mahalcli.load(model)
    if form == "table" and (is_archive or not output):
        side.update(text_to_show(detector, features, side, reading))
    with open_engine(quiet, threads, scheduler) as engine:
        discovery = mahalcli.discover(detector, features, by=by, engine=engine, **side, **reading)
    if output and rows_format:
        columns = member_columns(discovery)
        write_rows(
            output, rows_format, [c._replace(values=c.values[:0]) for c in columns], [columns]
        )
    elif output:
        discovery.save(output, names)
    if form == "json":
        show_json(discovery.to_dict())
    else:
        _show(discovery)
    if output and is_archive:
        if not (labels := discovery.labels(names)):
            warn(f"{output} holds no rows: no group is significant. Choose one with --name.")
        elif not quiet:
            step = f"mahal update {shlex.quote(output)}{model_flag(model)}"
            say(f"Saved {', '.join(labels.values())} to {output}", f"Next: {step}")


def _names(pairs: list[str]) -> dict[int, str]:
    names = {}
    for pair in pairs:
        group, _, label = pair.partition("=")
        if not (group.strip().isdecimal() and label) or int(group) in names:
            raise MahalError(
                f"Cannot use --name {pair}.", "Name each group once, as in 1=lost_card."
            )
        names[int(group)] = label
    return names


def _show(discovery: "Discovery") -> None:
    from mahalcli.gate.groups import class_name, rescaled_sentence
    from mahalcli.gate.story import example_parts, presence
    from mahalcli.output.reports.content import how_to_see_examples
    from mahalcli.text import LONGEST_CELL

    new, rows = sum(group.significant for group in discovery.groups), counted(discovery.rows, "row")
    if not discovery.searched:
        show(f"Not searched: {rows} cannot show a new class.")
    else:
        show(
            f"{counted(new, 'new class')} in {rows}."
            if new
            else f"Nothing new in {rows}: no group beyond chance."
        )
    if discovery.scale != 1:
        show(rescaled_sentence(discovery.scale))
    for group in discovery.groups:
        chance = "not chance" if group.significant else "may be chance"
        if group.column is not None:
            chance += f", but it differs mostly in column {group.column}, which may just be broken"
        facts = [counted(group.size, "row")]
        if nearest := class_name(discovery.detector, group.nearest_class):
            facts.append(f"nearest to class {nearest}")
        if group.by_batch:
            facts.append(presence(group, discovery.batches))
        show("", f"Group {group.group}: {', '.join(facts)}; {chance}")
        examples, width = group.examples, len(str(discovery.rows))
        if len(examples[0]) > 1:
            for example in examples:
                text = "  ".join(example_parts(example))
                show(f"  {example['row']:>{width}}  {shortened(text, LONGEST_CELL)}".rstrip())
        else:
            show(f"  most typical rows: {', '.join(map(str, group.rows[:10]))}")
    if discovery.groups and len(discovery.groups[0].examples[0]) == 1:
        show("", how_to_see_examples(discovery.detector, discovery.left_out))

"""Why a column is no feature, and which of those the user should hear of."""

from mahalcli.errors import listed, warn
from mahalcli.inputs.source import Request
from mahalcli.inputs.tables import guesses
from mahalcli.inputs.tables.column import Column
from mahalcli.schema import Schema


def why_unused(column: Column, first: Column, how_chosen: str, request: Request) -> str:
    if request.features_key is not None:
        return "not named by --features-key"
    if first.kind == "list":
        return "beside the layers" if "layer" in how_chosen else f"beside the embedding {first}"
    is_id = column.is_distinct_integers and request.dim is None
    other = "an identifier, by its values" if is_id else "not among the features"
    return guesses.why_no_feature(column, request) or other


def warn_of_left_out(
    name: str, reasons: dict[Column, str], first: Column, request: Request
) -> None:
    expected = {*request.keep, *(f.name for f in (request.schema or Schema(())).fields)}
    unused = [c for c in reasons if (c.kind != "empty" or c.name) and c.key not in expected]
    if request.auto and request.dim is None:
        # Ids, texts and times are watched by the gate. A list may have been meant as the features.
        if lost := [
            c for c in unused if c.kind in ("list", "opaque") and not first.named_as_features
        ]:
            warn(f"{name}: left out {listed(f'{c} ({reasons[c]})' for c in lost)}.")
        return
    unused = [column for column in unused if column.kind != "other"]
    if first.kind == "list":  # an embedding column leaves no doubt, unless there is another
        unused = [c for c in unused if c.kind in ("list", "opaque") and not first.named_as_features]
    if [(c.position, c.name, c.kind) for c in unused] == [(0, None, "text")]:
        return  # the word before its vector
    if request.dim is not None:  # labels and ids beside rows to score are no surprise
        unused = [c for c in unused if not (c.named_as_label or c.named_as_id)]
    if unused and request.watches:  # the gate tells of a new column itself
        return
    if unused and request.auto:
        warn(f"{name}: left out {listed(unused)}, which the model does not have.")
    elif unused:
        has_categories = request.dim is None and any(
            c.kind == "text" and c.has_few_values and not c.named_as_label for c in unused
        )
        hint = " To take text as categories, pass --auto." if has_categories else ""
        warn(
            f"{name}: left out as an index, id, label, text or empty: {listed(unused)}. "
            f"Choose the feature columns with --features-key.{hint}"
        )

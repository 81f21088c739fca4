"""Finding the column that shows a person what a row is."""

from contextlib import suppress

from mahalcli.errors import MahalError, hold_warnings
from mahalcli.inputs.opening import open_dataset
from mahalcli.inputs.paths import expand, holds_images
from mahalcli.inputs.source import TEXT_NAMES, Request

PEEKED_ROWS = 50
MOST_PEEKED = 20  # columns


def evident_text(arguments: list[str], request: Request) -> str | None:
    """The one that is embedded, one that is named as text is, or the only one with sentences.

    This opens the inputs, so they must not be pipes.
    """
    with hold_warnings(), suppress(MahalError):  # both come again when the rows are read
        if request.text or all(map(holds_images, arguments)):
            return request.text or "path"
        if request.encoder and request.encoder.kind == "text":
            from mahalcli.embedding.raw_inputs import open_table
            from mahalcli.embedding.substitutes import text_column

            tables = (open_table(expand(argument)[0], request)[0] for argument in arguments)
            if all(text_column(table, request) for table in tables):
                return request.encoder.column
        return _beside_features(arguments, request)
    return None


def _beside_features(arguments: list[str], request: Request) -> str | None:
    data = open_dataset(arguments, None, request)
    first, *others = (shard.features.left_out for shard in data.shards)
    unused = [name for name in first if all(name in other for other in others)]
    if data.encoder and data.encoder.column in unused:
        return data.encoder.column
    if named := [name for usual in TEXT_NAMES for name in unused if name.lower() == usual]:
        return named[0]
    if not 0 < len(unused) <= MOST_PEEKED:
        return None
    data = open_dataset(arguments, None, request._replace(keep=tuple(unused)))
    chunk = next(data.chunks(PEEKED_ROWS), data.empty_chunk())
    worded = [
        name
        for name, values in chunk.kept.items()
        if 2 * sum(isinstance(v, str) and v.count(" ") > 1 for v in values) > len(values)
    ]
    return worded[0] if len(worded) == 1 else None

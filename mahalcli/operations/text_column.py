"""Finding the column that shows a person what a row says."""

from contextlib import suppress

from mahalcli.errors import MahalError, hold_warnings
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.source import TEXT_NAMES, Request
from mahalcli.model.detector import Detector
from mahalcli.operations.batch import open_batch

PEEKED_ROWS = 50
MOST_PEEKED = 20  # columns


def evident_text(detector: Detector, features: Data, request: Request) -> str | None:
    """An unused column that is named as text is, or the only one that holds sentences.

    This opens the inputs, so they must not be pipes.
    """
    with hold_warnings(), suppress(MahalError):  # both come again when the rows are read
        shards = open_batch(detector, features, request).shards
        unused = [
            name
            for name in shards[0].features.left_out
            if all(name in shard.features.left_out for shard in shards)
        ]
        if named := [name for usual in TEXT_NAMES for name in unused if name.lower() == usual]:
            return named[0]
        if 0 < len(unused) <= MOST_PEEKED:
            data = open_batch(detector, features, request._replace(keep=tuple(unused)))
            chunk = next(data.chunks(PEEKED_ROWS), data.empty_chunk())
            worded = [
                name
                for name, values in chunk.kept.items()
                if 2 * sum(isinstance(v, str) and v.count(" ") > 1 for v in values) > len(values)
            ]
            return worded[0] if len(worded) == 1 else None
    return None

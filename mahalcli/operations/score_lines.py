"""`score --stream`: an answer to each line of JSON Lines, as soon as it has arrived."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from mahalcli.errors import MahalError, counted, warn
from mahalcli.inputs.dataset import Chunk
from mahalcli.model.detector import Detector
from mahalcli.model.scores import Scores
from mahalcli.operations.batch import read_options, wanted_by
from mahalcli.operations.score import check_selection, embedded_values
from mahalcli.operations.stream import BadLine, Listing, selected_rows
from mahalcli.training.passes import score_chunk


def score_lines(
    detector: Detector, source: str, options: Mapping[str, Any]
) -> Iterator[Scores | BadLine]:
    """The first answer has no rows, and shows the fields that all the others will have."""
    from mahalcli.inputs.tables.json_stream import LineReader, arriving_lines

    check_selection(detector, selection := Listing.of(options), options["dtype"])
    detector = detector.for_scoring(options["dtype"])
    wanted, bad_lines = wanted_by(options, detector), 0
    embedded = partial(_with_vectors, detector, options.get("text"), options.get("encoder"))
    reader = LineReader(
        read_options(options, wanted, None), wanted, detector.settings.table, embedded
    )

    def answer(chunk: Chunk) -> Scores:
        scores = score_chunk(detector, chunk, selection.alpha, selection.per_class)
        return selected_rows(detector, selection, scores, chunk)

    side = {key: np.empty(0, object) for key in wanted.side_keys}
    yield answer(Chunk(np.empty((0, detector.dim)), side, 0, 0, "", 0, 0.0))
    for row, line in enumerate(arriving_lines(source)):
        try:
            yield answer(reader.chunk(line, row))
        except MahalError as error:
            bad_lines += 1
            yield BadLine(row, error.args[0])
    if bad_lines:
        warn(f"{counted(bad_lines, 'line')} could not be scored, and got an error as the answer.")


def _with_vectors(
    detector: Detector, text: str | None, encoder: str | None, record: dict[str, Any]
) -> dict[str, Any]:
    """Embeds the text or the image that a line holds under the model's column."""
    known, names = detector.encoding.encoder, detector.schema and detector.schema.names("vector")
    column = text or (known and known.column)
    if not column or column not in record or any(name in record for name in names or ()):
        return record
    kind = (known and known.kind) or "text"
    vectors = embedded_values(detector, kind, [record[column]], encoder)
    return record | {name: rows[0].tolist() for name, rows in vectors.items()}

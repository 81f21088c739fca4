"""Embed: an input's vectors beside its other columns, in a Parquet file."""

from typing import NamedTuple, Unpack

from mahalcli.embedding.raw_inputs import open_raw
from mahalcli.embedding.step import Embedding, encoder_for, layer_names
from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import PathLike
from mahalcli.inputs.names import public_name
from mahalcli.inputs.opening import with_usual_query
from mahalcli.operations.batch import Reading, request_for
from mahalcli.storage.atomic import check_output, open_output


class Embedded(NamedTuple):
    rows: int
    invalid: list[int]  # the rows with an empty text or an unreadable image
    encoder: str
    columns: dict[str, int]  # the width of each one that holds vectors
    source_column: str  # with the texts, or with the images' paths


def embed(
    source: PathLike,
    output: PathLike,
    *,
    layers: bool = False,
    engine: Engine | None = None,
    **reading: Unpack[Reading],
) -> Embedded:
    """Write the features of texts or images to a Parquet file, as `mahal embed` does."""
    name, source = public_name(output), public_name(source)
    if not name.lower().endswith((".parquet", ".pq")) and name != "-":
        raise MahalError(f"{name}: embeddings are written as Parquet.", "End it in .parquet.")
    request = with_usual_query(request_for(reading), [source])
    raw = open_raw(source, request)
    check_output(name, raw.files)
    encoder = encoder_for(raw.kind, request.encoder_name, None, layers)
    embedding = Embedding(raw, encoder)
    with open_output(name) as stream:
        stream.check_binary("parquet")
        embedding.write(stream, (engine or Threads()).progress)
    widths = dict(zip(layer_names(encoder), encoder.widths, strict=True))
    return Embedded(embedding.rows, [*embedding.invalid], encoder.record.encoder, widths, raw.key)

"""Raw inputs, each embedded once into a temporary file that is then read under its name."""

from functools import partial
from typing import Any

from mahalcli.embedding.raw_inputs import RawInput, open_images, open_table, texts_in
from mahalcli.embedding.step import Embedding, encoder_for
from mahalcli.engines.base import Progress
from mahalcli.errors import MahalError
from mahalcli.inputs.dataset import Data
from mahalcli.inputs.file import File, Substitute, display_name, is_pipe, temporary_file
from mahalcli.inputs.opening import path_arguments, with_usual_query
from mahalcli.inputs.paths import expand
from mahalcli.inputs.source import Request, Source
from mahalcli.inputs.tables.frames import open_frame
from mahalcli.inputs.tables.lookup import find
from mahalcli.inputs.tables.table import Table


def embedded(features: Data, request: Request, progress: Progress) -> tuple[Data, Request]:
    """An input that holds the model's features already stays as it is."""
    arguments = path_arguments(features)
    request = with_usual_query(request, arguments)
    step = _Step(request, progress)
    if arguments:
        features = [step.argument(argument) for argument in arguments]
    elif hasattr(features, "columns"):
        if raw := step.texts("features", open_frame("features", features, request)):
            features = step.substitute("features", raw)
    elif request.text:
        raise MahalError("--text names a column, but the features are no table.")
    if step.has_embedded:
        request = request._replace(is_raw=True, delimiter=None, header=None)
    return features, request


def text_column(table: Any, request: Request) -> str | None:
    """The one to embed, or None if the input is not raw."""
    known = request.encoder
    if request.text or not (known and known.kind == "text"):
        return request.text
    if isinstance(table, Source):  # a text on each line
        return known.column
    has_vectors = isinstance(table, Table) and any(c.kind == "list" for c in table.columns)
    has_texts = isinstance(table, Table) and find(table.columns, known.column)
    return known.column if has_texts and not has_vectors else None


class _Step:
    def __init__(self, request: Request, progress: Progress) -> None:
        self._request, self._progress, self.has_embedded = request, progress, False

    def argument(self, argument: str) -> str:
        request = self._request
        names_labels = request.wants_labels
        if not request.text and (images := open_images(argument, names_labels)):
            return self.substitute(argument, images)
        parts = [self._file(name) for name in ([argument] if request.query else expand(argument))]
        whole = Substitute(display_name(argument))
        whole.parts = parts
        return whole

    def _file(self, name: str) -> str:
        table, file = open_table(name, self._request)
        if raw := self.texts(name, table) if table is not None else None:
            return self.substitute(display_name(name), raw)
        is_spent = file and (is_pipe(name) or self._request.query)
        return _under(display_name(name), file) if file and is_spent else name

    def texts(self, name: str, table: Any) -> RawInput | None:
        if (column := text_column(table, self._request)) is None:
            return None
        return texts_in(name, table, self._request._replace(text=column))

    def substitute(self, name: str, raw: RawInput) -> str:
        known = self._request.encoder
        if self._request.dim and not (known and known.kind in (raw.kind, None)):
            raise MahalError(
                f"{name} holds {raw.kind}s, but the model was not fitted on {raw.kind}s.",
                "Give features like those of the fit, or fit a model on these.",
            )
        embedding = Embedding(raw, encoder_for(raw.kind, self._request.encoder_name, known))
        self.has_embedded = True
        return _under(name, temporary_file(name, partial(embedding.write, progress=self._progress)))


def _under(name: str, file: File) -> str:
    substitute = Substitute(name)
    substitute.file, substitute.parts = file, []
    return substitute

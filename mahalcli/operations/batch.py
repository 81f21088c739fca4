"""From a call's keywords to a request, and from its input to rows that a model can take."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from mahalcli.engines.base import Engine
from mahalcli.errors import warn
from mahalcli.inputs.dataset import Data, Dataset, PathLike
from mahalcli.inputs.id_files import Ids
from mahalcli.inputs.opening import open_dataset, path_arguments
from mahalcli.inputs.paths import holds_images
from mahalcli.inputs.source import Request
from mahalcli.model.detector import Detector

Names = str | Iterable[str]  # several, or one text with commas

SCORE_TOO_WELL = "They score better than new rows would, and outliers among them can look normal."


class Reading(TypedDict, total=False):
    """The keywords that say how to read a file, which every function takes."""

    features_key: str | None
    delimiter: str | None
    header: bool | None
    missing: str | Iterable[str]
    encoding: str | None
    timezone: str | None
    sheet: str | None
    query: str | None
    text: str | None
    encoder: PathLike | None


def request_for(options: Mapping[str, Any], known: Any = Reading) -> Request:
    """From a call's further keywords, which must be among those of the TypedDict `known`."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")
    given = {key: options[key] for key in Reading.__annotations__ if key in options}
    words, encoder = given.pop("missing", ()), given.pop("encoder", None)
    missing = (words,) if isinstance(words, str) else tuple(words)
    return Request(**given, missing=missing, encoder_name=encoder and os.fspath(encoder))


def as_features(features: Data, request: Request, engine: Engine) -> tuple[Data, Request]:
    """With any texts or images embedded. Other inputs load none of the code for that."""
    arguments = path_arguments(features) or []
    has_rows = arguments or hasattr(features, "columns")
    knows_texts = has_rows and request.encoder and request.encoder.kind == "text"
    if request.text or knows_texts or any(map(holds_images, arguments)):
        from mahalcli.embedding.substitutes import embedded

        return embedded(features, request, engine.progress)
    if request.encoder_name and not request.encoder:
        warn("--encoder has no effect: name the texts with --text, or give a folder of images.")
    return features, request


def split_names(names: Names) -> tuple[str, ...]:
    found = (name.strip() for name in names.split(",")) if isinstance(names, str) else names
    return tuple(dict.fromkeys(filter(None, found)))


def side_request(request: Request, keep: Names, ids: Data | None, ids_key: str | None) -> Request:
    """Asking for the kept columns, and for the ids unless they have a file of their own."""
    return request._replace(keep=split_names(keep), ids_key=ids_key if ids is None else None)


def open_ids(ids: Data | None, ids_key: str | None, data: Dataset) -> Ids | None:
    return None if ids is None else Ids(ids, ids_key, data.rows)


def open_batch(
    detector: Detector,
    features: Data,
    request: Request,
    engine: Engine,
    labels: Data | None = None,
    single_pass: bool = True,
) -> Dataset:
    """Checked against the model's width, and matched to its column names."""
    features, request = as_features(features, for_model(request, detector), engine)
    return engine.prepare(open_dataset(features, labels, request, single_pass))


def for_model(request: Request, detector: Detector) -> Request:
    """Asking for the columns that the model was fitted on."""
    remembered = detector.schema.reading if detector.schema else ()
    return request._replace(
        **{key: value for key, value in remembered if not getattr(request, key)},
        dim=detector.dim,
        columns=detector.columns,
        schema=detector.schema,
        encoder=detector.encoding.encoder,
        auto=detector.settings.auto or detector.settings.table,
    )

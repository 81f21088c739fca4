"""Opening rows for a model to score, and scoring them a chunk at a time."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from mahalcli.inputs.dataset import Data, Dataset
from mahalcli.inputs.id_files import Ids
from mahalcli.inputs.opening import open_dataset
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


def request_for(options: Mapping[str, Any], known: Any = Reading) -> Request:
    """From a call's further keywords, which must be among those of the TypedDict `known`."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")
    given = {key: options[key] for key in Reading.__annotations__ if key in options}
    words = given.pop("missing", ())
    return Request(**given, missing=(words,) if isinstance(words, str) else tuple(words))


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
    labels: Data | None = None,
    single_pass: bool = True,
) -> Dataset:
    """Checked against the model's width, and matched to its column names."""
    return open_dataset(features, labels, for_model(request, detector), single_pass)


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

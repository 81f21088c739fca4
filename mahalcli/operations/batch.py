"""From a call's keywords to an opened input, whose rows a model can take."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

from mahalcli.engines.base import Engine
from mahalcli.engines.threads import Threads
from mahalcli.errors import warn
from mahalcli.inputs.dataset import Data, Dataset, PathLike
from mahalcli.inputs.formats import database_engine
from mahalcli.inputs.id_files import Ids
from mahalcli.inputs.opening import dataset_of, open_inputs, path_arguments
from mahalcli.inputs.options import BY_FILE, BY_NOTHING, By, Expected, ReadOptions, Wanted
from mahalcli.inputs.paths import holds_images
from mahalcli.model.detector import Detector
from mahalcli.stats import calendar

Names = str | Iterable[str]  # several, or one text with commas

_LISTS = "keep", "exclude", "categories", "layers"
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


def check_keywords(options: Mapping[str, Any], known: Any = Reading) -> None:
    """A call's further keywords must be among those of the TypedDict `known`."""
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")


def split_names(names: Names) -> tuple[str, ...]:
    found = (name.strip() for name in names.split(",")) if isinstance(names, str) else names
    return tuple(dict.fromkeys(filter(None, found)))


def expected_by(detector: Detector) -> Expected:
    known = detector.encoding
    return Expected(
        detector.dim, known.columns, known.schema, known.encoder, known.cell_rules.columns
    )


def wanted_by(options: Mapping[str, Any], detector: Detector | None = None, **more: Any) -> Wanted:
    """The columns that a call's keywords ask for, and those that its model was fitted on."""
    lists: dict[str, Any] = {key: split_names(options.get(key, ())) for key in _LISTS}
    wanted = Wanted(
        options.get("features_key"),
        options.get("labels_key"),
        ids_key=options.get("ids_key") if options.get("ids") is None else None,
        by=by_of(options.get("by")),
    )._replace(**lists)
    if detector:
        is_auto = detector.settings.auto or detector.settings.table
        wanted = wanted._replace(model=expected_by(detector), auto=is_auto)
    return wanted._replace(**more)


def by_of(by: str | None, is_optional: bool = False) -> By | None:
    if by is None or by in (BY_FILE, BY_NOTHING):
        return None if by is None else By(None)
    column, _, period = by.rpartition(":")
    has_period = bool(column) and period in calendar.PERIODS
    return By(column if has_period else by, has_period, is_optional)


def read_options(options: Mapping[str, Any], wanted: Wanted, first: str | None) -> ReadOptions:
    """Joins a call's options with those that its model remembers. `first` is the first path."""
    words = options.get("missing", ())
    given: dict[str, Any] = {key: options.get(key) for key in ReadOptions._fields}
    given["missing"] = (words,) if isinstance(words, str) else tuple(words)
    for key, value in wanted.schema.reading if wanted.schema else ():
        if not given[key] and (key != "query" or (first and database_engine(first))):
            given[key] = value
    model = wanted.schema.names("category") if wanted.schema else ()
    names = wanted.labels_key, wanted.by and wanted.by.column, *wanted.side_keys.values()
    names = (*names, *wanted.categories, *model, options.get("text"))
    given["names"], given["features"] = tuple(filter(None, names)), wanted.feature_names
    return ReadOptions(**given)


def open_data(
    features: Data,
    labels: Data | None,
    options: Mapping[str, Any],
    wanted: Wanted,
    engine: Engine,
    single_pass: bool = False,
) -> Dataset:
    """Every file opened and checked, with any texts or images embedded."""
    arguments = path_arguments(features) or []
    how = read_options(options, wanted, arguments[0] if arguments else None)
    known, text = wanted.model and wanted.model.encoder, options.get("text")
    knows_texts = (arguments or hasattr(features, "columns")) and known and known.kind == "text"
    encoder, is_raw = options.get("encoder") and os.fspath(options["encoder"]), False
    if text or knows_texts or any(map(holds_images, arguments)):
        from mahalcli.embedding.raw_inputs import embedded_inputs  # others need none of that code

        inputs, is_raw = embedded_inputs(features, how, wanted, text, encoder, engine.progress)
    else:
        if encoder and not known:
            warn("--encoder has no effect: name the texts with --text, or give a folder of images.")
        inputs = open_inputs(features, how, single_pass and (labels is None or len(arguments) == 1))
    stages = isinstance(engine, Threads) and not (single_pass and wanted.model)
    data = replace(dataset_of(inputs, labels, how, wanted, stages), is_raw=is_raw)
    return engine.prepare(data.with_columns(wanted.model.ruled if wanted.model else ()))


def open_ids(options: Mapping[str, Any], data: Dataset) -> Ids | None:
    ids = options.get("ids")
    return None if ids is None else Ids(ids, options.get("ids_key"), data.rows)


class Knowing(TypedDict, total=False):
    """The keywords that `fit`, `check` and `monitor` share."""

    segments: Names | None
    holidays: Names

"""`--auto`: the settings that suit what the data is. docs/method.md has the rule as a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import EMBEDDING_COLUMNS, NARROWEST_VECTOR, Array, finite_rows
from mahalcli.engines.base import Engine
from mahalcli.errors import counted
from mahalcli.gaussian.whitening import live_columns
from mahalcli.model.settings import IN_MEMORY, Choices, Settings
from mahalcli.schema import have_own_names
from mahalcli.training.training_set import Training

FEW_ROWS = 500  # or fewer than there are columns: clusters then only split the noise
NEIGHBOURS = 5
SCAN_NEIGHBOURS = 20  # in `scan`, where a few outliers must not vouch for each other
EXAMINED_ROWS = 2000
UNLIKE_SPREAD = 3  # between the quartiles of the columns' deviations. Embeddings are under 2
DISTINCT_SHARE = 0.3  # of a column's values, which even half precision exceeds


class Choice(NamedTuple):
    settings: Settings
    reason: str = ""


def given_choices(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among a call's keywords. `auto` stays out where the data is to decide it."""
    given = {key: options[key] for key in Choices.__annotations__ if options.get(key) is not None}
    for key in "no_labels", "table":
        if not given.get(key):
            given.pop(key, None)
    if given.keys() & {"method", "no_labels", "clusters"}:
        given.setdefault("auto", False)
    return given


def check_given(given: dict[str, Any]) -> Settings:
    """Refuse impossible settings before any row is read. --auto supplies missing neighbours."""
    defaults: dict[str, Any] = {"neighbours": 1, "covariance": "oas"} if given.get("auto") else {}
    return Settings(**defaults | given)


def is_textbook(training: Training) -> bool:
    """Features with labels, unless they were raw, or are a table with categories or gaps."""
    schema = training.data.schema
    is_table = schema and (schema.has_categories or schema.has_gaps)
    return training.has_labels and not (is_table or training.data.is_raw)


def choose_settings(
    training: Training, engine: Engine, given: dict[str, Any], has_outliers: bool = False
) -> Choice:
    """Completes the `given` settings from the data. `has_outliers` is for `scan`."""
    schema = training.data.schema
    is_table = given.get("table") or (schema and schema.has_categories)
    facts: dict[str, Any] = {"table": bool(is_table)}
    if schema and schema.are_layers:
        facts["layers"] = tuple((field.name, field.width) for field in schema.features)
    given = {"auto": bool(given.get("table")) or not is_textbook(training)} | given
    if not given["auto"]:
        return Choice(Settings(**given | facts))

    classes = len(training.classes)
    chosen: dict[str, Any] = {"covariance": "oas", "no_labels": classes < 2}
    labels = "labels" if classes > 1 else "no labels"
    why, rows = ("as asked", 0) if given.get("table") else _why_a_table(training, engine)
    if given.get("covariance") in IN_MEMORY and not facts["table"]:  # which leave no row out
        facts["no_labels"], given["auto"] = classes < 2, False
        return Choice(Settings(**facts | given))
    if why and (facts["table"] or not given.get("normalize")):
        neighbours = given.get("neighbours", SCAN_NEIGHBOURS if has_outliers else NEIGHBOURS)
        method = "neighbours" if neighbours else "mahalanobis"
        chosen |= {"table": True, "method": method, "neighbours": neighbours}
        return Choice(Settings(**facts | chosen | given), f"a table ({why}), with {labels}")

    is_few = rows < max(FEW_ROWS, training.data.dim)
    if classes < 2 and not is_few:
        chosen["clusters"] = "auto"
    has_classes = classes > 1 or (chosen | given).get("clusters") not in (None, 1, "1")
    chosen |= {
        "normalize": True,
        "method": "combined" if has_classes else "mahalanobis",
        "neighbours": NEIGHBOURS,
    }
    size = "few" if is_few else "many"
    kind = f"embeddings in {len(facts['layers'])} layers" if "layers" in facts else "embeddings"
    kind = "rows to normalise" if why else kind
    return Choice(
        Settings(**facts | chosen | given), f"{kind} with {labels}, in {size} rows ({rows:,})"
    )


def _why_a_table(training: Training, engine: Engine) -> tuple[str, int]:
    """Why the data is a table, or '' for embeddings. Also its rows, or 0 if not counted."""
    data, schema = training.data, training.data.schema
    if schema and schema.has_categories:
        return "it has categories", 0
    if schema and schema.has_gaps and not schema.names("vector"):
        return "it has gaps", 0
    is_vector = bool(schema and schema.names("vector") and not schema.from_archive)
    usable = replace(training.usable, drop_invalid=True, keeps_gaps=True)
    drawn = Training(data, usable).draw(engine, EXAMINED_ROWS)
    name = data.name  # so that a worker is not sent the whole dataset
    why, rows = drawn.apply(lambda held: (_table_signs(held.rows(name).features), held.seen))
    if data.encoder or (schema and schema.are_layers):
        return "", rows
    if data.dim < (NARROWEST_VECTOR if is_vector else EMBEDDING_COLUMNS):
        return f"it has only {counted(data.dim, 'column')}", rows
    if have_own_names(data.columns):
        return "its columns have names of their own", rows
    return why, rows


@np.errstate(all="ignore")
def _table_signs(rows: Array) -> str:
    """An encoder's columns are complete and continuous, and share one unit."""
    complete = finite_rows(rows)
    if (~complete & ~np.isnan(rows).all(axis=1)).mean() > 0.05:
        return "many rows have gaps"
    rows = rows[complete][:, :: rows.shape[1] // 256 + 1].astype(np.float64)
    deviations = np.abs(rows - rows.mean(axis=0)).mean(axis=0)
    if not (live := live_columns(deviations)).any():
        return ""
    low, high = np.quantile(deviations[live], [0.25, 0.75])
    if high > UNLIKE_SPREAD * low:
        return "its columns have unlike spreads"
    # The commonest value of a column counts once, since a ReLU gives many zeros.
    rows = np.unique(rows, axis=0)
    copies = [np.unique(column, return_counts=True)[1] for column in rows.T[live]]
    if np.median([len(n) / (len(rows) - n.max() + 1) for n in copies]) < DISTINCT_SHARE:
        return "its columns have few distinct values"
    return "its values are whole numbers" if not (rows % 1).any() else ""

"""The arrays of a model that holds rows: the rows, their space, and a table's encoding."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from mahalcli.arrays import as_objects
from mahalcli.model.calibration import ScoredRows
from mahalcli.model.detector import Detector
from mahalcli.model.neighbours import Neighbours, NeighbourSpace
from mahalcli.model.table import Encoding, TableModel
from mahalcli.stats.column_counts import ColumnCounts
from mahalcli.stats.sampling import Rows
from mahalcli.storage.model_arrays import ModelArrays

_TABLE_ARRAYS = "mean", "covariance", "usual_surprise", "gap_patterns", "gap_offsets", "penalty"


def stored_arrays(detector: Detector) -> dict[str, Any]:
    if not (stored := detector.stored):
        return {}
    arrays: dict[str, Any] = {f"stored_{key}": value for key, value in stored._asdict().items()}
    arrays["stored_limit"] = detector.store_limit
    if detector.neighbours:
        arrays["neighbour_distances"] = detector.neighbours.own_distances
        if detector.stored_names is not None:
            arrays["stored_names"] = json.dumps(detector.stored_names.tolist())
    if space := detector.space:
        arrays |= {"space_centre": space.centre, "space_projection": space.projection}
    if scored := detector.stored_scored:
        arrays |= {"stored_scores": scored.score, "stored_nearest": scored.nearest}
    if table := detector.table:
        arrays |= {f"table_{key}": getattr(table, key) for key in _TABLE_ARRAYS}
        arrays["table_columns"] = _columns_as_json(table)
    return arrays


def _columns_as_json(table: TableModel) -> str:
    """JSON keeps any text whole, where NumPy's strings would drop a final NUL."""
    counts, encoding = table.counts, table.encoding
    columns = [
        {
            "name": name,
            "missing": int(counts.missing[j]),
            "values": counts.values[j],
            "pooled": int(counts.pooled[j]),
            "common": encoding.common[j],
            "centre": float(encoding.centres[j]),
            "unit": float(encoding.units[j]),
        }
        for j, name in enumerate(counts.names)
    ]
    return json.dumps({"rows": counts.rows, "columns": columns})


def read_table(arrays: ModelArrays, dim: int) -> TableModel:
    """`dim` is the number of encoded columns."""
    with arrays.parsing("table_columns") as text:
        stored = json.loads(text)
        of = {key: [column[key] for column in stored["columns"]] for key in stored["columns"][0]}
        common = tuple(None if values is None else tuple(values) for values in of["common"])
        encoding = Encoding(common, np.array(of["centre"], float), np.array(of["unit"], float))
        totals = (
            np.array(of["missing"], int),
            tuple(map(dict, of["values"])),
            np.array(of["pooled"], int),
        )
        kinds = tuple(encoding.is_category.tolist())
        counts = ColumnCounts(tuple(of["name"]), kinds, int(stored["rows"]), *totals)
        if encoding.spans[-1].stop != dim:
            raise ValueError("it does not match 'means'")
    patterns = arrays.get("table_gap_patterns", "b", (None, None))
    return TableModel(
        counts,
        encoding,
        arrays.get("table_mean", "f", (dim,)),
        arrays.get("table_covariance", "f", (dim, dim)),
        arrays.get("table_usual_surprise", "f", (None, len(common)), has_gaps=True),
        patterns,
        arrays.get("table_gap_offsets", "f", (len(patterns) + 1,)),
        arrays.scalar("table_penalty", "f"),
    )


def with_stored_rows(detector: Detector, arrays: ModelArrays) -> Detector:
    settings, classes = detector.settings, len(detector.classes)
    if "stored_numbers" not in arrays and not settings.compares_with_stored_rows:
        return detector
    numbers = arrays.get("stored_numbers", "i", (None,))
    labels = arrays.classes(arrays.get("stored_labels", "i", numbers.shape), classes)
    features = arrays.get(
        "stored_features", "biuf", (len(numbers), detector.dim), has_gaps=settings.table
    )
    stored, limit = Rows(numbers, features, labels), arrays.scalar("stored_limit", "i")
    detector = replace(detector, stored=stored, store_limit=limit)
    if not settings.compares_with_stored_rows:
        return detector
    centre = arrays.get("space_centre", "f", detector.means.shape[1:])
    projection = arrays.get("space_projection", "f", 2 * centre.shape)
    space = NeighbourSpace(centre, projection, settings.spans * settings.normalize)
    detector = replace(detector, space=space)
    if "stored_scores" in arrays:
        scores = arrays.get("stored_scores", "f", numbers.shape, finite=False)
        nearest = arrays.classes(arrays.get("stored_nearest", "i", numbers.shape), classes)
        detector = replace(detector, stored_scored=ScoredRows(features, scores, nearest))
    if "stored_names" in arrays:
        with arrays.parsing("stored_names") as text:
            names = as_objects(json.loads(text)).reshape(len(numbers))
        detector = replace(detector, stored_names=names)
    if settings.neighbours:
        own = None if settings.normalize else arrays.get("neighbour_distances", "f", (None, None))
        points = detector.points(features)
        neighbours = Neighbours(features, points, settings.neighbours, own is not None, own)
        detector = replace(detector, neighbours=neighbours)
    return detector

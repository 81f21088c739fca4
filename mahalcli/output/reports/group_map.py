"""A two-dimensional map of a batch's rows, its new groups and the known classes."""

import warnings
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from mahalcli.arrays import SKETCH_COLUMNS, Array
from mahalcli.gate.groups import Group, class_name
from mahalcli.gate.result import Evidence
from mahalcli.stats.groups import FEWEST_ROWS
from mahalcli.stats.sampling import drawn
from mahalcli.text import MOST_ROWS_SHOWN, shortened

MEMBERS = 50  # of each group
CLASSES = 200
LABEL_LENGTH = 24
# In pixels: the map on a phone and on a laptop, and a label's characters.
SIZES = {"narrow": (330, 380), "wide": (880, 520)}
CHARACTER = 7, 17
MOST_LABELS = 30


class Dot(NamedTuple):
    x: float  # percent
    y: float
    kind: str  # "row", "flagged", "known", or "g" and a group's colour


class Caption(NamedTuple):
    x: float
    y: float
    text: str
    kind: str
    screen: str  # which it fits on


def draw_map(evidence: Evidence, groups: list[Group]) -> tuple[list[Dot], list[Caption]]:
    detector = evidence.gate.detector
    if not (evidence.sample and detector.reference) or evidence.sample.count < FEWEST_ROWS:
        return [], []
    sample = evidence.sample.select(drawn(evidence.sample.scores.row, MOST_ROWS_SHOWN))
    numbers, rows, flagged = sample.scores.row, sample.features, sample.scores.flagged
    shown = [g.members.select(slice(None, None, len(g.members) // MEMBERS + 1)) for g in groups]
    plain = ~np.isin(numbers, [row for group in groups for row in group.rows])
    # The classes beside the groups first, and then the commonest.
    beside = [int(np.bincount(group.members.nearest).argmax()) for group in groups]
    common = np.argsort(-np.asarray(evidence.overview.by_class)[0], kind="stable").tolist()
    classes = list(dict.fromkeys(beside + common))[:CLASSES]

    parts = [detector.points(some) for some in (rows[plain], *(m.features for m in shown))]
    parts.append(detector.reference.space(detector.means[classes]))
    others, *members, means = np.split(
        _flatten(np.vstack(parts)), np.cumsum(list(map(len, parts)))[:-1]
    )
    dots = [
        Dot(x, y, "flagged" if odd else "row")
        for (x, y), odd in zip(others, flagged[plain], strict=True)
    ]
    dots += [Dot(x, y, "known") for x, y in means]
    wanted = []
    for group, places in zip(groups, members, strict=True):
        dots += [Dot(x, y, colour(group)) for x, y in places]
        wanted.append(
            (np.median(places[:, 0]), places[:, 1].min(), f"group {group.group}", colour(group))
        )
    for index, (x, y) in zip(classes, means, strict=True):
        if name := class_name(evidence.gate.detector, detector.classes[index].item()):
            wanted.append((x, y, shortened(name, LABEL_LENGTH), "known"))
    return dots, [caption for screen in SIZES for caption in _without_overlaps(wanted, screen)]


def colour(group: Group) -> str:
    return f"g{(group.group - 1) % 6}"


def _flatten(points: Array) -> Array:
    """Places points on the map, in percent. t-SNE keeps neighbours together."""
    from sklearn.manifold import TSNE
    from sklearn.utils.extmath import randomized_svd

    points = points.astype(np.float64) - np.median(points, axis=0)
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    points *= np.minimum(1, 10 * (np.median(lengths) or 1) / np.maximum(lengths, 1e-300))
    points = (
        points @ randomized_svd(points, min(SKETCH_COLUMNS, *points.shape), random_state=0)[2].T
    )
    # Copies of one row, or one column, would leave it nothing to tell apart.
    noise = np.random.default_rng(0).normal(size=(len(points), max(points.shape[1], 2)))
    points = np.resize(points.T, noise.T.shape).T + 1e-4 * (points.std() or 1) * noise
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        flat = TSNE(
            perplexity=min(25, len(points) / 4), max_iter=500, random_state=0
        ).fit_transform(points)
    places: Array = (flat - flat.min(axis=0)) / np.maximum(np.ptp(flat, axis=0), 1e-12)
    return (places * (92, 89) + (4, 8)).astype(np.float64).round(1)


def _without_overlaps(wanted: list[tuple[float, float, str, str]], screen: str) -> list[Caption]:
    width, height = SIZES[screen]
    captions: list[Caption] = []
    for x, y, text, kind in wanted:
        half = 50 * CHARACTER[0] * len(text) / width
        x = round(min(max(x, half), 100 - half), 1)
        is_clear = all(
            abs(y - other.y) > 100 * CHARACTER[1] / height
            or abs(x - other.x) > half + 50 * CHARACTER[0] * len(other.text) / width + 2
            for other in captions
        )
        if kind != "known" or (is_clear and len(captions) < MOST_LABELS * width / 880):
            captions.append(Caption(x, y, text, kind, screen))
    return captions

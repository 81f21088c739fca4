"""Following groups through all the rows: their members, and since which batch they are there."""

from dataclasses import replace
from functools import partial

import numpy as np

from mahalcli.arrays import Array
from mahalcli.engines.base import Engine
from mahalcli.gate.gathering import Gatherer
from mahalcli.gate.groups import Group, Members, Search, renumbered
from mahalcli.inputs.dataset import Chunk, Dataset
from mahalcli.stats.sampling import sampling_priority
from mahalcli.training.passes import scoring_pass

CLEAR_ROWS = 3  # of a group in a batch. Fewer may be strays
CLEAR_SHARE = 0.1  # of the group's highest share of any batch


def followed(
    gatherer: Gatherer, data: Dataset, engine: Engine, searches: list[Search], share: float = 1.0
) -> list[list[Group]]:
    """Each search's groups, with members from a `share` of all the rows."""
    plan = scoring_pass(gatherer.gates[0].detector, "Finding members")
    work = partial(_members, replace(gatherer.for_workers(), tests=[]), searches, share)
    chunks = list(engine.map(work, data.with_columns(), plan))
    names, found = gatherer.split.names, []
    sizes = np.sum([sizes for sizes, _ in chunks], axis=0)
    for index, search in enumerate(searches):
        members = Members.join([parts[index][0] for _, parts in chunks])
        batches = np.concatenate([parts[index][1] for _, parts in chunks])
        groups = search.groups(members, 1 / share)
        for place, group in enumerate(groups if len(names) > 1 else []):
            own = batches[members.row.searchsorted(group.members.row)]
            counts = np.rint(np.bincount(own, minlength=len(names)) / share).astype(int)
            groups[place] = with_counts(group, names, counts, sizes)
        found.append(groups)
    return found


def _members(
    gatherer: Gatherer, searches: list[Search], share: float, chunk: Chunk
) -> tuple[Array, list[tuple[Members, Array]]]:
    """The rows of each batch, and for each search its members and their batches."""
    batches, found = gatherer.split.batches(chunk), []
    places = np.flatnonzero(sampling_priority(chunk.numbers) < share)
    for search in searches:
        scaled = (
            chunk if search.scale == 1 else chunk._replace(features=chunk.features / search.scale)
        )
        rows = gatherer.scored(replace(gatherer.gates[0], detector=search.detector), scaled, places)
        rows = rows.select(~rows.scores.invalid)
        members = search.members(rows.features, rows.scores)
        found.append((members, batches[members.row - chunk.start]))
    return np.bincount(batches, minlength=len(gatherer.split.names)), found


def with_counts(group: Group, names: list[str], counts: Array, sizes: Array) -> Group:
    by_batch: dict[str, int] = {}
    for name, count in zip(names, counts.tolist(), strict=True):
        by_batch[name] = by_batch.get(name, 0) + count
    return replace(group, by_batch=by_batch, first_seen=names[first_clear(counts, sizes)])


def first_clear(counts: Array, sizes: Array) -> int:
    """The first batch with more than strays of a group, which then stays or is large at once."""
    shares = counts / np.maximum(sizes, 1)
    is_enough = counts >= min(CLEAR_ROWS, counts.max())
    peak = shares[is_enough].max()
    is_clear = is_enough & (shares >= CLEAR_SHARE * peak)
    stays = np.append(is_clear[1:], True)
    return int(np.argmax(is_clear & (stays | (shares >= peak / 2))))


def merged(groups: list[Group], others: list[Group]) -> list[Group]:
    """Adds those of `others` that are significant, and that no significant group covers."""
    for group in (group for group in others if group.significant):
        alike = [g for g in groups if np.isin(g.members.row, group.members.row).any()]
        if not any(other.significant for other in alike):
            groups = [*(other for other in groups if other not in alike), group]
    return renumbered(groups)

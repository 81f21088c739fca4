"""What a table's cells keep to, beyond what Gaussians can tell: spellings, forms and lookups."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress, permutations
from typing import Any, NamedTuple

import numpy as np

from mahalcli.arrays import FEWEST_BEHIND, Array, blocks
from mahalcli.schema import Field

# Under each form's name: what it says of a text, and its pattern.
FORMS = {
    "lower case": ("starts in lower case", r"^\p{Ll}"),
    "upper case": ("starts in upper case", r"^\p{Lu}"),
    "no letters": ("has no letters", r"^\PL*$"),
    "digits": ("has digits", "[0-9]"),
    "not ASCII": ("has characters beyond ASCII", r"[^\x00-\x7f]"),
    "padded": ("has spaces around it", r"^\s|\s$"),
    "words": ("has several words", r"\S\s+\S"),
    **{mark: (f"has a {mark}", mark) for mark in "-/:@"},
}
ODD_SHARE = 0.03  # of a column, from which a form, or a word among numbers, is one of its own
NEARLY_ALL = 0.9  # of a column, that its three commonest forms or its common values must cover
ALIKE = 0.65  # share of characters that a misspelling has in place
COMMONER = 8  # times as common as its misspelling, that a value is
MOST_VALUES = 1000  # of a column, that are kept as right
FEWEST_KEYS = 10  # values of a column, for it to be looked up. Any two coarse ones go together


def has_form(texts: Any, name: str) -> Array:
    """A mask of an Arrow array of texts."""
    import pyarrow.compute as pc  # which a model of arrays does not need

    return np.asarray(pc.match_substring_regex(texts, FORMS[name][1]).to_numpy(False))


def forms_of(texts: list[str]) -> Array:
    """Gives each text a number, with a bit for each form that it has."""
    import pyarrow as pa

    array = pa.array(texts, pa.string())
    return np.asarray(sum(has_form(array, name).astype(int) << k for k, name in enumerate(FORMS)))


class WrongCell(NamedTuple):
    row: int  # within its chunk
    column: str
    value: str
    expected: str | None
    confidence: float  # from 0 to 1
    reason: str


class Lookup(NamedTuple):
    """One column mostly settles another, as a postcode does its town."""

    key: str
    column: str
    values: dict[str, tuple[str, float]]  # for each key: its value, and the confidence in that


@dataclass(frozen=True, eq=False)
class CellRules:
    spellings: dict[str, list[str]] = field(default_factory=dict)  # each column's common values
    forms: dict[str, list[int]] = field(default_factory=dict)  # each column's usual ones
    gap_words: dict[str, list[str]] = field(default_factory=dict)  # in columns of numbers
    lookups: list[Lookup] = field(default_factory=list)

    @property
    def columns(self) -> frozenset[str]:
        looked_up = (name for lookup in self.lookups for name in lookup[:2])
        return frozenset([*self.spellings, *self.forms, *looked_up])

    def wrong_cells(self, columns: dict[str, Any], misfits: Iterable[Any]) -> list[WrongCell]:
        """Finds the cells that break a rule or are no number. The surest come last."""
        coded = {name: columns[name].written() for name in self.columns & columns.keys()}
        found = [
            WrongCell(row, name, text, None, 1.0, f"{name} is '{text}', which is no number")
            for row, name, text in misfits
            if text not in self.gap_words.get(name, ())
        ]
        for name, (codes, texts) in coded.items():
            for code, verdict in self._odd_values(name, texts).items():
                rows = np.flatnonzero(codes == code).tolist()
                found += [WrongCell(row, name, texts[code], *verdict) for row in rows]
        for lookup in (each for each in self.lookups if coded.keys() >= set(each[:2])):
            found += _contradicted(lookup, coded)
        cells: dict[tuple[int, str], WrongCell] = {}
        for cell in sorted(found, key=lambda cell: (cell.expected is not None, cell.confidence)):
            doubt = 1 - cells[cell[:2]].confidence if cell[:2] in cells else 1
            cells[cell[:2]] = cell._replace(confidence=1 - doubt * (1 - cell.confidence))
        return sorted(cells.values(), key=lambda cell: cell.confidence)

    def _odd_values(self, name: str, texts: list[str]) -> dict[int, tuple[str | None, float, str]]:
        """Gives each odd text's likely right value, a confidence and a reason, by position."""
        known, found = self.spellings.get(name, []), dict[int, tuple[str | None, float, str]]()
        right_ones = set(known)
        rare = np.flatnonzero([text not in right_ones for text in texts])
        if name in self.forms and rare.size:
            for k in rare[~np.isin(forms_of([texts[k] for k in rare]), self.forms[name])].tolist():
                found[k] = None, 0.8, f"{name} is '{texts[k]}', a form that it hardly ever has"
        for span in blocks(len(rare) * bool(known), MOST_VALUES):
            alike = _likeness([texts[k] for k in rare[span]], known)
            for k, row in zip(rare[span].tolist(), alike, strict=True):
                if row.any():
                    right = known[row.argmax()]
                    found[k] = right, float(row.max()), f"{name} is '{texts[k]}', likely '{right}'"
        return found

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CellRules":
        return replace(cls(**stored), lookups=[Lookup(*each) for each in stored["lookups"]])


def _likeness(texts: list[str], others: list[str]) -> Array:
    """Gives the share of characters in place for each pair, or 0 if they are not alike."""
    from rapidfuzz import distance, process

    scorer = distance.Levenshtein.normalized_similarity
    return np.asarray(process.cdist(texts, others, scorer=scorer, score_cutoff=ALIKE))


def _contradicted(lookup: Lookup, coded: dict[str, tuple[Array, list[str]]]) -> Iterator[WrongCell]:
    key, name, values = lookup
    (keys, key_texts), (codes, texts) = coded[key], coded[name]
    places = {text: code for code, text in enumerate(texts)}
    right = [
        places.get(values[text][0], len(texts)) if text in values else -1 for text in key_texts
    ]
    expected = np.array([*right, -1])[keys]
    for row in np.flatnonzero((expected >= 0) & (codes >= 0) & (codes != expected)).tolist():
        value, given = texts[codes[row]], key_texts[keys[row]]
        usual, confidence = values[given]
        reason = f"{name} is '{value}', but is '{usual}' in other rows where {key} is '{given}'"
        yield WrongCell(row, name, value, usual, confidence, reason)


def cell_rules_of(
    columns: dict[str, Array], fields: Mapping[str, Field], fewest: int, most_broken: float
) -> CellRules:
    """Learns the rules from a sample of cells as texts, which are empty for a gap.

    A value counts from `fewest` rows on. A rule may be broken in the share `most_broken` of them.
    """
    rules, coded = CellRules(), {}
    for name, cells in columns.items():
        tally = Counter(cells.tolist())
        del tally[""]
        texts, counts = list(tally), np.array(list(tally.values()))
        if not texts:
            continue
        if fields[name].kind == "text":
            forms = np.bincount(forms_of(texts), counts) / counts.sum()
            is_rigid = np.sort(forms)[-3:].sum() >= NEARLY_ALL
            odd_share = forms[forms < ODD_SHARE].sum()
            if is_rigid and odd_share <= most_broken and not fields[name].recurs:
                rules.forms[name] = np.flatnonzero(forms >= ODD_SHARE).tolist()
        if fields[name].role == "category" or (fewest < FEWEST_BEHIND and fields[name].recurs):
            places = {text: code for code, text in enumerate(texts)}
            coded[name] = np.array([places.get(cell, -1) for cell in cells.tolist()]), texts
            if fields[name].kind == "text" and (right := _spellings(tally, fewest, most_broken)):
                rules.spellings[name] = right
    # Rows that share a measurement, such as 16.9 km, are alike but are not of one thing.
    measured = {n for n in coded if fields[n].kind == "number" and "." in "".join(coded[n][1])}
    return replace(rules, lookups=_lookups(coded, measured, fewest, most_broken))


def _spellings(tally: Counter[str], fewest: int, most_broken: float) -> list[str]:
    """The values that are right. None where right ones look alike too, as codes do."""
    common = [text for text, count in tally.most_common(MOST_VALUES) if count >= fewest]
    counts = np.array([tally[text] for text in common])
    are_alike = (_likeness(common, common) > 0) & ~np.eye(len(common), dtype=bool)
    is_right = ~(are_alike & (counts >= COMMONER * counts[:, None])).any(axis=1)
    is_closed = counts[is_right].sum() >= max(NEARLY_ALL, 1 - most_broken) * tally.total()
    is_distinct = 2 * are_alike[is_right][:, is_right].any(axis=1).sum() < is_right.sum()
    return list(compress(common, is_right)) if is_closed and is_distinct else []


def _lookups(
    coded: dict[str, tuple[Array, list[str]]], measured: set[str], fewest: int, most_broken: float
) -> list[Lookup]:
    """Finds the two keys that best settle each column, since one of them may be wrong too."""
    found = defaultdict(list)
    for (key, (keys, key_texts)), (name, (codes, texts)) in permutations(coded.items(), 2):
        is_filled = (keys >= 0) & (codes >= 0)
        if key in measured or len(key_texts) < FEWEST_KEYS or 2 * is_filled.sum() < len(keys):
            continue
        pairs, counts = np.unique((keys * len(texts) + codes)[is_filled], return_counts=True)
        order = np.lexsort((-counts, pairs // len(texts)))
        owners, firsts = np.unique(pairs[order] // len(texts), return_index=True)
        agreeing, rows = counts[order][firsts], np.add.reduceat(counts[order], firsts)
        is_known = agreeing >= fewest
        # The share that agrees with the other rows of its key, and what would by chance.
        settled = (agreeing - 1).sum() / max((rows - 1).sum(), 1)
        plain = np.bincount(codes[is_filled]).max() / is_filled.sum()
        strength = (
            (settled - plain) / (1 - plain) if plain < NEARLY_ALL else settled * is_known.all()
        )
        covers_most = 2 * rows[is_known].sum() > is_filled.sum()
        if strength > 0.5 and 1 - settled <= most_broken and covers_most:
            values = pairs[order][firsts] % len(texts)
            confidence = (strength * agreeing / (rows + 1)) ** 3  # a loose rule counts little
            chosen = (each[is_known].tolist() for each in (owners, values, confidence))
            table = {key_texts[k]: (texts[v], c) for k, v, c in zip(*chosen, strict=True)}
            found[name].append((strength, Lookup(key, name, table)))
    return [lookup for own in found.values() for _, lookup in sorted(own, key=lambda o: -o[0])[:2]]

"""Choosing the features, the labels and the side columns among a file's arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from mahalcli.arrays import Array
from mahalcli.errors import MahalError, counted, listed, warn
from mahalcli.inputs.arrays.raw_bytes import StoredArray
from mahalcli.inputs.arrays.shapes import (
    as_features,
    as_labels,
    as_values,
    check_width,
    note_bfloat16,
)
from mahalcli.inputs.options import Wanted
from mahalcli.inputs.source import (
    FEATURE_NAMES,
    LABEL_NAMES,
    Contents,
    Role,
    SideKey,
    Source,
    choose_ids,
    flag_for,
    natural_order,
    numbered_layers,
)
from mahalcli.schema import Field, Schema


def _is(key: str, names: tuple[str, ...]) -> bool:
    return key.rpartition("/")[2].lower() in names  # HDF5 keeps arrays in groups


def _group(key: str) -> str:
    return key.rpartition("/")[0]


def _check_length(source: Source, features: Source) -> None:
    if source.rows != features.rows:
        raise MahalError(
            f"{source.name} has {counted(source.rows or 0, 'row')}, but {features.name} has "
            f"{features.rows:,}.",
            "Name arrays with one entry for each row.",
        )


def _joined(parts: list[Source], size: int, start: int) -> Iterator[Array]:
    cursors = [part.cursor(size, start) for part in parts]
    while len((pieces := [cursor.take(size) for cursor in cursors])[0]):
        yield np.hstack(pieces)


@dataclass(frozen=True)
class NamedArrays:
    name: str
    arrays: dict[str, StoredArray]
    typed: bool = False  # whether the format says which arrays are bfloat16
    aliases: dict[str, str] = field(default_factory=dict)  # the same for links to one array

    def contents(self, wanted: Wanted, is_shard: bool) -> Contents:
        if wanted.categories and not wanted.schema:
            raise MahalError(f"{self.name}: --categories needs a table.", "Save it as Parquet.")
        excluded = [] if wanted.schema else self._matching(wanted.exclude, "--exclude")
        roles = dict.fromkeys(excluded, ("unused", "named by --exclude"))
        if wanted.by and wanted.by.column:
            roles[self._named(wanted.by.column, "--by")] = "batch", "named by --by"
        free = [key for key in self.arrays if key not in roles]
        keys, reason, are_layers = self._features_keys(free, wanted)
        parts = self._parts(keys, wanted.dim, is_shard)
        features = parts[0] if len(parts) == 1 else self._side_by_side(keys, parts)
        others: dict[SideKey, Source] = {}
        for role, key in wanted.side_keys.items():
            others[role] = side = as_values(self.arrays[self._named(key, flag_for(role))])
            _check_length(side, features)
        used = {self.aliases.get(key, key) for key in keys}
        rest = [k for k in free if self.aliases.get(k, k) not in used and k != wanted.ids_key]
        if label := self._label_beside(keys[0], rest, features.rows, wanted):
            others[Role.LABELS], roles[label[0]] = as_labels(self.arrays[label[0]]), label[1:]
        fields = [Field(k, "vector", reason, p.dim) for k, p in zip(keys, parts, strict=True)]
        unused = "unused", "beside the features"
        fields += [Field(key, *roles.get(key, unused)) for key in self.arrays if key not in keys]
        return Contents(replace(features, schema=Schema(tuple(fields), are_layers, True)), others)

    def labels(self, key: str | None) -> Source:
        keys = list(self.arrays)
        key = self._guess_label(keys, keys) if key is None else self._named(key, "--labels-key")
        return as_labels(self.arrays[key])

    def ids(self, key: str | None) -> Source:
        if key is None:
            key = choose_ids(self.name, [k for k in self.arrays if not self._is_matrix(k)])
        return as_values(self.arrays[self._named(key, "--ids-key")])

    def keys(self) -> list[str]:
        return list(self.arrays)

    def _parts(self, keys: list[str], dim: int | None, is_shard: bool) -> list[Source]:
        for key in keys if not self.typed else ():
            note_bfloat16(self.arrays[key])
        if len(keys) == 1:
            return [as_features(self.arrays[keys[0]], dim, is_shard)]
        # Beside others, an array of one value per row is a column.
        return [as_features(self.arrays[key], 1) for key in keys]

    def _side_by_side(self, keys: list[str], parts: list[Source]) -> Source:
        for part in parts:
            _check_length(part, parts[0])
        name, dim = f"{self.name}[{','.join(keys)}]", sum(part.dim for part in parts)
        check_width(name, dim)
        epsilon = max(part.epsilon for part in parts)
        return replace(parts[0], name=name, read=partial(_joined, parts), dim=dim, epsilon=epsilon)

    def _features_keys(self, free: list[str], wanted: Wanted) -> tuple[list[str], str, bool]:
        """The arrays, the reason, and whether they are layers."""
        if (given := wanted.features_key) is not None:
            keys = [given] if given in self.arrays else [key.strip() for key in given.split(",")]
            keys = [self._named(key, "--features-key") for key in dict.fromkeys(keys)]
            return keys, "named by --features-key", False
        known, schema = wanted.feature_names, wanted.schema
        if schema and known and all(key in self.arrays for key in known):
            if schema.has_categories:
                raise MahalError(f"{self.name}: categories need a table.", "Save it as Parquet.")
            # In a second archive, a name such as arr_0 may be that of the labels.
            if len(known) > 1 or not known[0].startswith("arr_"):
                return list(known), "one of the model's", schema.are_layers
        if wanted.layers and not schema:
            return self._matching(wanted.layers, "--layers"), "named by --layers", True
        free = [key for key in free if key != wanted.labels_key]
        layers = numbered_layers(filter(self._is_matrix, free))
        if layers and wanted.auto is not False and not schema:
            return list(layers), "a layer, by its name", True
        if schema and (vectors := schema.names("vector")):
            # Archives name their features freely, but one that the fit passed over is no stand-in.
            passed = set(schema.names("unused")) - {"arr_0", "arr_1"}
            free = [
                k for k in free if _is(k, FEATURE_NAMES) or not (k in passed or len(vectors) > 1)
            ]
            if not any(wanted.dim in self._shape(key) or _is(key, FEATURE_NAMES) for key in free):
                missing = [repr(key) for key in vectors if key not in self.arrays]
                if missing and (len(vectors) > 1 or set(self.arrays) & passed):
                    raise MahalError(
                        f"{self.name}: lacks the arrays {listed(missing)}. It has {self._list()}.",
                        "Rename its arrays, or list them in the model's order with --features-key.",
                    )
        key = self._guess_features(free, wanted.dim)
        return [key], "named as features" if _is(key, FEATURE_NAMES) else "the one matrix", False

    def _guess_features(self, keys: list[str], dim: int | None) -> str:
        wide = [key for key in keys if self._is_matrix(key)]
        unlabelled = [key for key in wide if not _is(key, LABEL_NAMES)]
        as_model = [key for key in keys if dim in self._shape(key)[1:]]
        usual = [key for key in keys if _is(key, FEATURE_NAMES)]
        # savez(file, X, y) with one-hot labels leaves two matrices.
        positional = ["arr_0"] if set(keys) == {"arr_0", "arr_1"} and self._one_hot() else []
        choices = [usual] if usual else [keys, wide, unlabelled, as_model, positional]
        chosen = self._only(choices, "features", "--features-key")
        if not usual and (unread := [k for k in keys if self.arrays[k].problem and k != chosen]):
            warn(f"{self.name}: took '{chosen}' as the features, and cannot read {listed(unread)}.")
        return chosen

    def _one_hot(self) -> bool:
        try:
            as_labels(self.arrays["arr_1"]).cursor(64).take(64)
        except MahalError:
            return False
        return True

    def _label_beside(
        self, features: str, rest: list[str], rows: int | None, wanted: Wanted
    ) -> tuple[str, str, str] | None:
        """The array, its role and the reason."""
        key = wanted.labels_key
        if key is not None and (
            wanted.labels == "needed" or (wanted.labels == "if found" and key in rest)
        ):
            return self._named(key, "--labels-key"), "label", "named by --labels-key"
        # A group with a matrix of its own is another set of rows, such as test/ beside train/.
        own = _group(features)
        others = (k for k in rest if self._is_matrix(k) and not _is(k, LABEL_NAMES))
        foreign = set(map(_group, others)) - {own, ""}
        near = [key for key in rest if _group(key) == own and self._shape(key)[:1] == (rows,)]
        rest = [key for key in rest if _group(key) not in foreign]
        if own and near and not any(_is(key, LABEL_NAMES) and "/" not in key for key in rest):
            rest = near
        fitting = [key for key in rest if self._shape(key)[:1] == (rows,)]
        named = [key for key in fitting if _is(key, LABEL_NAMES)]
        # savez(file, X, y) has no names to give.
        is_pair = wanted.labels == "if found" and wanted.auto is None
        is_pair = is_pair and {features, *rest} == {"arr_0", "arr_1"}
        if (wanted.labels == "needed" and rest) or is_pair:
            key = self._guess_label(rest, fitting)
        elif (
            wanted.labels == "if found" and len({self.aliases.get(key, key) for key in named}) == 1
        ):
            key = named[0]
        else:
            return None
        if key not in named and not key.startswith("arr_") and not wanted.dim:
            warn(f"{self.name}: took '{key}' as the labels. Choose with --labels-key.")
        return key, "label", "named as labels" if key in named else "the one possible array"

    def _guess_label(self, keys: list[str], fitting: list[str]) -> str:
        # `classes` often lists the class names, so an array with a value per row comes first.
        usual = [key for key in keys if _is(key, LABEL_NAMES)]
        usual = [key for key in usual if key in fitting] or usual
        narrow = [key for key in fitting if not self._is_matrix(key)]
        choices = [usual] if set(usual) & set(fitting) else [keys, narrow, fitting, usual]
        return self._only(choices, "labels", "--labels-key")

    def _matching(self, patterns: tuple[str, ...], flag: str) -> list[str]:
        keys = []
        for pattern in patterns:
            found = [key for key in self.arrays if fnmatchcase(key, pattern)]
            keys += sorted(found, key=natural_order) or [self._named(pattern, flag)]
        return list(dict.fromkeys(keys))

    def _shape(self, key: str) -> tuple[int, ...]:
        return self.arrays[key].layouts[0].shape

    def _is_matrix(self, key: str) -> bool:
        return any(length > 1 for length in self._shape(key)[1:])

    def _named(self, key: str, flag: str) -> str:
        key = key if key in self.arrays else key.removeprefix("/")  # as HDF5 tools print it
        if key not in self.arrays:
            raise MahalError(
                f"{self.name}: has no array '{key}'. It holds {self._list()}.",
                f"Name one of them with {flag}.",
            )
        return key

    def _only(self, choices: list[list[str]], role: str, flag: str) -> str:
        for keys in choices:
            if len({self.aliases.get(key, key) for key in keys}) == 1:
                return keys[0]
        raise MahalError(
            f"{self.name}: cannot tell which array holds the {role}: {self._list()}.",
            f"Name it with {flag}.",
        )

    def _list(self) -> str:
        return listed((f"{key} {self._shape(key)}" for key in self.arrays), 20) or "no arrays"

"""What a caller says of an input: how to read its files, and which of their columns it wants."""

from typing import Any, Literal, NamedTuple

from mahalcli.inputs.source import Role, SideKey
from mahalcli.schema import FEATURE_ROLES, EncoderRecord, Schema

BY_FILE, BY_NOTHING = "file", "none"
Labels = Literal["none", "if found", "needed", "given"]  # the last are in another file


class ReadOptions(NamedTuple):
    """All that a format is told."""

    delimiter: str | None = None
    header: bool | None = None
    missing: tuple[str, ...] = ()  # the file's own words for a gap
    encoding: str | None = None
    timezone: str | None = None
    sheet: str | None = None
    query: str | None = None
    # Columns that the caller knows by name. They help to find a header, and stay as written.
    names: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # further names that a header may hold
    line_column: str | None = None  # a plain text file then has one text on each line, named so

    @property
    def remembered(self) -> tuple[tuple[str, Any], ...]:
        """What a model keeps of these options."""
        keys = "missing", "encoding", "timezone", "sheet", "query"
        return tuple((key, value) for key in keys if (value := getattr(self, key)))


class Expected(NamedTuple):
    """The features that a model, or the first shard, has."""

    dim: int
    columns: tuple[str, ...] | None = None
    schema: Schema | None = None
    encoder: EncoderRecord | None = None
    ruled: frozenset[str] = frozenset()  # the columns that its rules of cells read


class By(NamedTuple):
    """The column that splits the rows into batches."""

    column: str | None  # None where none is to
    holds_times: bool = False
    is_optional: bool = False


class Wanted(NamedTuple):
    """The columns or arrays to take. What is not named here is guessed, or is the model's."""

    features_key: str | None = None
    labels_key: str | None = None
    labels: Labels = "none"
    ids_key: str | None = None
    keep: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    by: By | None = None  # without it, a fit looks for a column of times
    auto: bool | None = False  # whether text may be categories. None leaves it to the data
    model: Expected | None = None
    needs_features: bool = True

    @property
    def dim(self) -> int | None:
        return self.model.dim if self.model else None

    @property
    def schema(self) -> Schema | None:
        return self.model.schema if self.model else None

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.model.columns if self.model else None

    @property
    def takes_labels(self) -> bool:
        return self.labels in ("if found", "needed")

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The model's columns or vectors. Empty if they had no names of their own."""
        if self.columns or not (self.schema and self.schema.names("vector")):
            return self.columns or ()
        names = self.schema.names(*FEATURE_ROLES)
        return () if all(map(str.isdecimal, names)) else names

    @property
    def side_keys(self) -> dict[SideKey, str]:
        ids: dict[SideKey, str] = {} if self.ids_key is None else {Role.IDS: self.ids_key}
        return ids | {name: name for name in self.keep}

"""What each input column is used for. `fit` decides it, and later files are read by it."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

FEATURE_ROLES = ("number", "category", "vector")
LONG_TEXTS = "mahal_long_texts"  # the key of their count, in the Parquet file of `embed`
FLAG = "flag"  # the form of a category that is true or false, or 1 or 0
PADDED = "padded:"  # with a width, the form of codes such as 00501


class Field(NamedTuple):
    name: str
    role: str  # one of FEATURE_ROLES, or label, batch or unused
    reason: str
    width: int = 1  # of a vector
    position: int = 0  # in the file, for later ones without a header
    kind: str = ""  # number, time, text or other. Empty for a column that the gate leaves alone
    form: str = ""  # how its numbers, times or codes were written
    zone: str = ""  # of its times, if they have one
    is_code: bool = False  # its values name things, and do not measure them
    is_unique: bool = False  # no two sampled rows share a value
    recurs: bool = False  # most rows share their value with many others
    grows: bool = False  # with time, as a counter or a part of the date does


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]
    are_layers: bool = False  # whether each vector is a layer, rather than a part of one vector
    from_archive: bool = False  # whether the fields are named arrays, rather than columns
    has_gaps: bool = False  # among its plain features
    # The options by which the rows were read, such as ("timezone", "UTC").
    reading: tuple[tuple[str, Any], ...] = ()

    @cached_property
    def features(self) -> tuple[Field, ...]:
        """The features, in the order of the feature matrix."""
        return tuple(field for field in self.fields if field.role in FEATURE_ROLES)

    @property
    def has_categories(self) -> bool:
        return any(field.role == "category" for field in self.fields)

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    def names(self, *roles: str) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields if field.role in roles)

    def describe(self) -> list[dict[str, str]]:
        return [{"name": f.name, "role": f.role, "reason": f.reason} for f in self.fields]

    def to_dict(self) -> dict[str, Any]:
        fields = [field._asdict() for field in self.fields]
        return {key: getattr(self, key) for key in self.__dataclass_fields__} | {"fields": fields}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Schema":
        fields = tuple(Field(**field) for field in stored.get("fields", ()))
        pairs = stored.get("reading", ())
        reading = tuple((key, tuple(v) if isinstance(v, list) else v) for key, v in pairs)
        changed: dict[str, Any] = {"fields": fields, "reading": reading}
        return cls(**stored | changed)


class EncoderRecord(NamedTuple):
    """What made some features. A fact that their file does not state is None."""

    encoder: str  # its name on the hub, or a phrase for a folder
    revision: str | None = None
    weights: str | None = None  # a digest
    prefix: str | None = None  # of each text
    kind: str | None = None  # text or image
    column: str | None = None  # that held the texts, or the images' paths
    folder: str | None = None  # from which it was loaded, unless from the hub
    layers: bool = False
    # How many texts were long enough to be embedded in pieces. None where such texts were cut.
    long_texts: int | None = None

    def __str__(self) -> str:
        at = f"@{self.revision[:12]}" if self.revision else ""
        prefix = f" with the prefix '{self.prefix}'" if self.prefix else ""
        return (
            self.encoder + at + prefix + (", on all of each long text" if self.long_texts else "")
        )

    def matches(self, other: "EncoderRecord") -> bool:
        """Whether the two give the same features. A name is no version, so the weights decide."""
        if (self.long_texts is None) != (other.long_texts is None) and (
            self.long_texts or other.long_texts
        ):
            return False
        if self.weights and other.weights:
            return (self.weights, self.prefix) == (other.weights, other.prefix)
        return self.encoder == other.encoder

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str | bytes) -> "EncoderRecord":
        stored = dict(json.loads(text))
        return cls(**{key: stored[key] for key in cls._fields if stored.get(key) is not None})


def have_own_names(columns: Iterable[str] | None) -> bool:
    """Rather than only numbers, as f0, f1 and so on have."""
    return len({re.sub("[0-9]+", "", name) for name in columns or ()}) > 1


def category_code(text: str) -> float:
    """The number that stands for a category's value in a feature matrix.

    It is a hash, so shards, workers and models agree on it without sharing a vocabulary. Model
    files hold these, so the function must never change.
    """
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return float(int.from_bytes(digest, "little") >> 12)  # float64 holds 52 bits exactly

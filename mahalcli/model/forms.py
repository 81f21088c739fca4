"""The forms of texts. The gate follows each as a share of rows, and `scan` finds the odd cell."""

from typing import Any

import numpy as np

from mahalcli.arrays import Array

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


def has_form(texts: Any, name: str) -> Array:
    """A mask of an Arrow array of texts."""
    import pyarrow.compute as pc  # which a model of arrays does not need

    return np.asarray(pc.match_substring_regex(texts, FORMS[name][1]).to_numpy(False))


def forms_of(texts: list[str]) -> Array:
    """For each text, a number with a bit for each form that it has."""
    import pyarrow as pa

    array = pa.array(texts, pa.string())
    return np.asarray(sum(has_form(array, name).astype(int) << k for k, name in enumerate(FORMS)))

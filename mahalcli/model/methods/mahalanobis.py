"""score = -d²/2. Lee et al., NeurIPS 2018."""

from mahalcli.arrays import Array
from mahalcli.model.methods.base import Method


def score(plain: Array, background: Array, constants: Array) -> Array:
    return plain


METHOD = Method(score)

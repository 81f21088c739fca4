"""score = class score - score under one Gaussian over all rows. Ren et al. 2021."""

from mahalcli.arrays import Array
from mahalcli.model.methods.base import Method


def score(plain: Array, background: Array, constants: Array) -> Array:
    relative: Array = plain - background
    return relative


METHOD = Method(score, uses_background=True)

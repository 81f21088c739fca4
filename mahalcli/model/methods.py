"""The scoring methods. A score is a sum of terms, and a method says which the Gaussians give.

Every term is higher for a more ordinary row. Where there are several, each is standardised by its
mean and deviation on the calibration rows, so that none needs outliers to be weighed.
"""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array


class Method(NamedTuple):
    uses_plain: bool = False  # -d²/2 to the nearest class (Lee et al., NeurIPS 2018)
    uses_background: bool = False  # that, less the same under one Gaussian (Ren et al. 2021)

    def terms(self, distance: Array, background_distance: Array | None) -> list[Array]:
        plain = 0 - 0.5 * distance  # which is never -0.0
        terms = [plain] if self.uses_plain else []
        if self.uses_background and background_distance is not None:
            with np.errstate(all="ignore"):  # both may have overflowed
                terms.append(plain + 0.5 * background_distance)
        return terms


METHODS = {
    "combined": Method(uses_plain=True, uses_background=True),
    "mahalanobis": Method(uses_plain=True),
    "relative": Method(uses_background=True),
    "neighbours": Method(),  # the prototypes give the only term
}


def standardisation(terms: Array) -> Array:
    """(T, 2): the mean and deviation of each of the terms (T, N). A single one needs none."""
    if len(terms) == 1:
        return np.empty(0)
    finite = terms[:, np.isfinite(terms).all(axis=0)]
    if finite.shape[1] < 2:  # with nothing to learn from, the terms are just added
        return np.tile([0.0, 1.0], (len(terms), 1))
    return np.array([[term.mean(), term.std() or 1.0] for term in finite])


def standardised(terms: Array, term_scales: Array) -> Array:
    return (terms - term_scales[:, :1]) / term_scales[:, 1:] if term_scales.size else terms

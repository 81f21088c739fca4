"""The scoring methods. A score is a sum of terms, and a method says which the Gaussians give.

Every term is higher for a more ordinary row. Where there are several, each is standardised by its
mean and deviation on the calibration rows, so that none needs outliers to be weighed.
"""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array

# Under --auto the neighbours weigh 1. The plain term adds little to them but the directions in
# which rows hardly vary, such as a broken column.
PLAIN_WEIGHT = 1 / 8
CLUSTER_WEIGHT = 1 / 4  # of the relative term, at most. With labels it is 1
SPANNING_CLASSES = 8  # beyond the first, from which the relative term has its full weight
LEAST_WEIGHT = 0.01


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


def term_weights(
    method: Method, layers: int, has_neighbours: bool, relative: float | None = None
) -> Array:
    """The weight of each layer's Gaussian terms, and then of the neighbours.

    `relative` is that term's weight under --auto. With named settings, each Gaussian term weighs
    1, and the neighbours as much as one layer's two terms, or half as much as a lone plain one.
    """
    gaussian, neighbours = [1.0] * sum(method), 2 if method.uses_background else 0.5
    if relative is not None and has_neighbours:
        plain = PLAIN_WEIGHT if layers == 1 else 1  # an early layer shows noise and blur by it
        gaussian, neighbours = [plain] * method.uses_plain + [relative] * method.uses_background, 1
    return np.array(gaussian * layers + [neighbours] * has_neighbours)


def relative_weight(term: Array, classes: int, are_clusters: bool) -> float:
    """How far the relative term can be trusted, from its values on rows that the fit did not see.

    It sees only the directions that the classes span, so it needs several. And where rows fit one
    Gaussian clearly better than their nearest class, the classes merely split noise.
    """
    term = term[np.isfinite(term)]
    are_real = np.clip(1 + term.mean() / (term.std() or 1), 0, 1) if len(term) > 1 else 1
    most = CLUSTER_WEIGHT if are_clusters else 1
    return max(most * float(are_real) * min((classes - 1) / SPANNING_CLASSES, 1), LEAST_WEIGHT)


def standardisation(terms: Array) -> Array:
    """Gives the mean and deviation (T, 2) of the terms (T, N). A single term needs none."""
    if len(terms) == 1:
        return np.empty(0)
    finite = terms[:, np.isfinite(terms).all(axis=0)]
    if finite.shape[1] < 2:  # with nothing to learn from, the terms are just added
        return np.tile([0.0, 1.0], (len(terms), 1))
    return np.array([[term.mean(), term.std() or 1.0] for term in finite])


def standardised(terms: Array, term_scales: Array) -> Array:
    return (terms - term_scales[:, :1]) / term_scales[:, 1:] if term_scales.size else terms

"""The one Gaussian over all the classes, against which the relative score is taken."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.triangular import triangular_inverse, triangular_product


@np.errstate(all="ignore")
def background_of(shared: Gaussian, counts: Array) -> Gaussian:
    """Builds the Gaussian whose covariance is the classes' own plus that of their means.

    The two distances then cancel along every direction that the classes do not span. A background
    that is estimated apart leaves a remainder there, by which far rows would look normal.
    """
    shares = counts / counts.sum()
    mean = shared.means[0] + shares @ (shared.means - shared.means[0])
    between = triangular_product(shared.means - mean, shared.factor) * np.sqrt(shares)[:, None]
    # Whitened, the covariance is I + BᵀB. QR factors it without squaring classes that lie far
    # apart, and reversing the columns makes the inverse factor lower.
    upper = np.linalg.qr(np.vstack([between, np.eye(shared.rank)])[:, ::-1], mode="r")
    inverse = triangular_inverse(np.transpose(upper)).T[::-1, ::-1]
    return Gaussian(mean[None], shared.factor @ inverse)


class Shortcut(NamedTuple):
    """Gives d² to the background from d² to the classes, without a second whitening."""

    extended: Gaussian  # the classes, and the background's mean as one more
    spreads: Array  # (C,): d² from that mean to each class
    correction: Array  # (C, C): how much wider the background is along the classes' steps

    @np.errstate(all="ignore")
    def distances(self, rows: Array) -> tuple[Array, Array]:
        """d² to every class (N, C), and to the background (N,)."""
        found = self.extended.distances(rows)
        to_classes, to_mean = found[:, :-1], found[:, -1]
        along = (to_mean[:, None] + self.spreads - to_classes) / 2  # by the law of cosines
        return to_classes, to_mean - np.vecdot(along @ self.correction, along)


@np.errstate(all="ignore")
def shortcut_to(background: Gaussian, shared: Gaussian) -> Shortcut | None:
    """Returns None where it saves no time, or where probe rows show that it would lose digits."""
    steps = shared.means - background.means
    if 3 * len(steps) > shared.rank:
        return None
    own, wider = (triangular_product(steps, each.factor) for each in (shared, background))
    gram = np.nan_to_num(own @ own.T)
    inverse = np.linalg.pinv(gram, 1e-10, hermitian=True)
    extended = replace(shared, means=np.vstack([shared.means, background.means]))
    shortcut = Shortcut(extended, np.diag(gram), inverse @ (gram - wider @ wider.T) @ inverse)
    probes = np.vstack([shared.means, shared.means + np.roll(steps, 1, axis=1)])
    error = shortcut.distances(probes)[1] - (exact := background.nearest(probes)[1])
    return shortcut if (np.abs(error) <= 1e-10 * (exact + 1)).all() else None

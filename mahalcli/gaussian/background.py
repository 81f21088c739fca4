"""The one Gaussian over all the classes, against which the relative score is taken."""

import numpy as np

from mahalcli.arrays import Array
from mahalcli.gaussian.distances import Gaussian
from mahalcli.gaussian.triangular import triangular_inverse, triangular_product


@np.errstate(all="ignore")
def background_of(shared: Gaussian, counts: Array) -> Gaussian:
    """Its covariance is the classes' own, however that was estimated, plus that of their means.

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

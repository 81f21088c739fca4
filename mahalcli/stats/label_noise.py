"""How likely each label is to be wrong, given every row's distances from the classes.

The Gaussians are far too sure of themselves, so their log-likelihoods are divided by a
temperature. A share of the labels is taken to be drawn at random from the other classes. Both
numbers are those under which the given labels are most likely.
"""

from typing import NamedTuple

import numpy as np

from mahalcli.arrays import Array

TEMPERATURES = np.geomspace(0.5, 200, 25)
WRONG_SHARES = np.geomspace(1e-4, 0.45, 40)


class LabelNoise(NamedTuple):
    temperature: float
    share: float  # of the labels that are wrong
    counts: Array  # of each class

    def support(self, distances: Array, labels: Array) -> Array:
        """The probability of each row's labelled class, from its (N, C) squared distances."""
        excess = distances - distances.min(axis=1, keepdims=True)
        odds = self.counts * np.exp(-excess / (2 * self.temperature))
        return np.asarray(odds[np.arange(len(labels)), labels] / odds.sum(axis=1))

    def likelihoods(self, support: Array) -> tuple[Array, Array]:
        """Gives the likelihood that each label is right, and that it is wrong."""
        return (1 - self.share) * support, self.share * (1 - support) / (len(self.counts) - 1)

    def chance_wrong(self, distances: Array, labels: Array) -> Array:
        right, wrong = self.likelihoods(self.support(distances, labels))
        return np.asarray(wrong / (right + wrong))


def label_noise_of(distances: Array, labels: Array, counts: Array) -> LabelNoise:
    """Fits the noise to the finite, left-out distances of a sample of rows."""
    fits = []
    for temperature in TEMPERATURES.tolist():
        support = LabelNoise(temperature, 0, counts).support(distances, labels)
        for share in WRONG_SHARES.tolist():
            noise = LabelNoise(temperature, share, counts)
            fits.append((float(np.log(np.add(*noise.likelihoods(support))).sum()), noise))
    return max(fits, key=lambda fit: fit[0])[1]

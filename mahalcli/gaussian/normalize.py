"""Row lengths, and rows scaled to unit length (Mahalanobis++, Müller and Hein 2025)."""

import numpy as np

from mahalcli.arrays import Array, squared_lengths


@np.errstate(all="ignore")
def row_lengths(rows: Array) -> Array:
    rows = rows.astype(np.float64, copy=False)
    lengths: Array = np.sqrt(squared_lengths(rows))
    # Squares of extreme values overflow or vanish; hypot is slow, but does neither.
    extreme = (lengths < 1e-140) | (lengths > 1e140)
    lengths[extreme] = np.hypot.reduce(rows[extreme], axis=1, initial=0.0)
    return lengths


def unit_rows(rows: Array) -> Array:
    """A zero row has no direction, and stays zero."""
    rows = rows.astype(np.float64)
    lengths = row_lengths(rows)
    rows /= np.where(lengths > 0, lengths, 1.0)[:, None]
    return rows

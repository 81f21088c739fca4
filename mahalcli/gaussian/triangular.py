"""Triangular matrix routines that NumPy lacks. Importing SciPy for them would double start-up."""

import numpy as np

from mahalcli.arrays import Array, blocks, padded

NARROW = 256  # columns
STACKED_ROWS = 128


def triangular_product(rows: Array, lower: Array) -> Array:
    """rows @ lower, skipping the zeros above the diagonal: about half the operations."""
    if len(rows) == 1:  # the calls would cost more than the zeros
        return np.asarray(rows @ lower)
    if len(lower) <= NARROW:
        return _narrow_product(rows, lower)
    # BLAS runs about 10% faster on the transposed product, whose strips are whole rows.
    transposed = padded(lower.shape[1], len(rows), lower.dtype)
    # Narrow strips skip more zeros, and wide ones run closer to BLAS's full rate.
    width = 96 if len(lower) <= 1024 else 192
    for strip in blocks(lower.shape[1], width):
        np.matmul(lower[strip.start :, strip].T, rows[:, strip.start :].T, out=transposed[strip])
    return transposed.T


def _narrow_product(rows: Array, lower: Array) -> Array:
    """Multiplies as a stack of small products, whose operands BLAS need not copy first."""
    product = np.empty((len(rows), lower.shape[1]), lower.dtype)
    whole = len(rows) // STACKED_ROWS * STACKED_ROWS
    for span, height in (slice(whole), STACKED_ROWS), (slice(whole, None), len(rows) - whole):
        if product[span].size:
            stack, out = (a[span].reshape(-1, height, a.shape[1]) for a in (rows, product))
            for strip in blocks(lower.shape[1], 48):
                start = strip.start
                np.matmul(stack[..., start:], lower[start:, strip], out=out[..., strip])
    return product


def triangular_inverse(lower: Array) -> Array:
    """Inverts it in place, since a wide matrix is slower to allocate than to compute."""
    if len(lower) <= 64:
        lower[:] = np.tril(np.linalg.inv(lower))
        return lower
    half = len(lower) // 2
    top, bottom = triangular_inverse(lower[:half, :half]), triangular_inverse(lower[half:, half:])
    np.matmul(bottom, triangular_product(lower[half:, :half], top), out=lower[half:, :half])
    lower[half:, :half] *= -1
    return lower


def triangular_square(lower: Array) -> Array:
    """lower @ lower.T, skipping the zeros above the diagonal: a third of the operations."""
    square = np.empty((len(lower), len(lower)))
    for strip in blocks(len(lower), NARROW):
        below = lower[strip.start :, : strip.stop] @ lower[strip, : strip.stop].T
        square[strip.start :, strip], square[strip, strip.start :] = below, below.T
    return square


def triangular_factor(factor: Array) -> Array:
    """A lower-triangular L (D, rank) with L Lᵀ = factor factorᵀ."""
    return np.asarray(np.linalg.qr(factor.T, mode="r")).T.copy()


def cholesky(matrix: Array) -> Array | None:
    """The Cholesky factor, or None where the matrix is not positive definite."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None

"""Small dense algebra on each model: Wald statistics and variance inflation."""

import math

import numpy as np

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.triangles import rotate_in

_SINGULAR = 1e-11


@kernel
def wald_statistics(
    loadings: Floats, gaps: Floats, meat: Floats, out: Floats, work: Floats
) -> None:
    """For each model, dᵀ(K M Kᵀ)⁻¹d and the number of restrictions, or NaN if it is singular.

    K, the ``loadings`` (q, p), and d, the ``gaps`` (q), are used up: d ends as the terms whose
    squares make the sum, in the rows' order. M is the identity if ``meat`` is empty.
    K's rows are made orthonormal first, so that K M Kᵀ is no worse conditioned than M.
    Rows of zeros, and rows that repeat others, do not count.
    """
    for model in range(len(gaps)):
        k, d = loadings[model], gaps[model]
        count = _orthonormalise(k, d)
        if len(meat):
            _whiten(k, d, count, meat[model], work)
        out[model, 0], out[model, 1] = _dot(d[:count], d[:count]), count


@kernel
def squared_projections(rows: Floats, effects: Floats, out: Floats) -> None:
    """For each model, the squares of the effects along its rows, made orthonormal in turn.

    The rows are independent or zero, and are used up.
    """
    for model in range(len(rows)):
        k = rows[model]
        for i in range(len(k)):
            for step in range(2 * i):  # Gram-Schmidt, twice over.
                along = _dot(k[i], k[step % i])
                for j in range(k.shape[1]):
                    k[i, j] -= along * k[step % i, j]
            length = math.sqrt(_dot(k[i], k[i]))
            for j in range(k.shape[1] if length > 0.0 else 0):
                k[i, j] /= length
            out[model, i] = _dot(k[i], effects[model]) ** 2


@routine
def _dot(a: Floats, b: Floats) -> float:
    product = 0.0
    for i in range(len(a)):
        product += a[i] * b[i]
    return product


@routine
def _orthonormalise(k: Floats, d: Floats) -> int:
    """Gram-Schmidt, twice over, on K's rows and d alike. Moves the independent rows to the top."""
    count = 0
    for i in range(len(k)):
        before, gap_before = math.sqrt(_dot(k[i], k[i])), abs(d[i])
        for step in range(2 * count):
            along = _dot(k[i], k[step % count])
            gap_before += abs(along * d[step % count])
            d[i] -= along * d[step % count]
            for j in range(k.shape[1]):
                k[i, j] -= along * k[step % count, j]
        length = math.sqrt(_dot(k[i], k[i]))
        if length <= 1e-14 * before:
            if abs(d[i]) > 1e-8 * gap_before and count:  # It contradicts the others.
                d[0] = np.nan
            continue
        d[count] = d[i] / length
        for j in range(k.shape[1]):
            k[count, j] = k[i, j] / length
        count += 1
    return count


@routine
def _whiten(k: Floats, d: Floats, count: int, meat: Floats, work: Floats) -> None:
    """Replace d by L⁻¹d, where L Lᵀ = K M Kᵀ."""
    largest, product = 0.0, work[-1]
    for j in range(len(meat)):
        largest = max(largest, meat[j, j])
    for i in range(count):
        for j in range(len(meat)):
            product[j] = _dot(meat[j], k[i])
        for j in range(i + 1):
            rest = _dot(k[j], product) - _dot(work[i, :j], work[j, :j])
            if j < i:
                work[i, j] = rest / work[j, j]
            else:
                work[i, i] = math.sqrt(rest) if rest > _SINGULAR * largest else np.nan
        d[i] = (d[i] - _dot(work[i, :i], d[:i])) / work[i, i]


@kernel
def log_inflations(
    factor: Floats, inverse: Floats, first_column: Ints, out: Floats, triangle: Floats, row: Floats
) -> None:
    """The logarithm of each term's generalised VIF: det(C_tt)·det((C⁻¹)_tt), for C = RᵀR.

    ``factor`` is Rᵀ and ``inverse`` is R⁻¹, so each determinant is that of the cross-products of
    the term's rows. It comes from rotations, which do not square the condition number. A row of
    zeros, for an aliased column, is passed over.
    """
    for model in range(len(out)):
        for term in range(len(first_column) - 1):
            start, stop = first_column[term], first_column[term + 1]
            block = triangle[: stop - start, : stop - start]
            out[model, term] = _log_determinant(factor[model, start:stop], block, row)
            out[model, term] += _log_determinant(inverse[model, start:stop], block, row)


@routine
def _log_determinant(rows: Floats, triangle: Floats, row: Floats) -> float:
    if len(rows) == 1 and 1e-280 < _dot(rows[0], rows[0]) < 1e280:
        return math.log(_dot(rows[0], rows[0]))
    for i in range(len(rows)):
        for j in range(len(rows)):
            triangle[i, j] = 0.0
    for j in range(rows.shape[1]):
        for i in range(len(rows)):
            row[i] = rows[i, j]
        rotate_in(triangle, row, 0)
    logarithm = 0.0
    for i in range(len(rows)):
        logarithm += 2.0 * math.log(triangle[i, i]) if triangle[i, i] else 0.0
    return logarithm

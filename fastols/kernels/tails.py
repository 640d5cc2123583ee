"""The upper tail of the F distribution, which also serves t², eight values at a time.

P(F > f) is the incomplete beta function Iₓ(a, b), with a = d₂/2, b = d₁/2, x = d₂/(d₂ + d₁f).
"""

import math

import numpy as np

from fastols.kernels.compiler import Floats, kernel, routine
from fastols.kernels.simd.elementary import exp, log
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    address_of,
    anywhere,
    as_vectors,
    first_lanes,
    magnitude,
    muladd,
    splat,
    store,
    unit,
    where,
)

# Beyond these the fraction converges slowly, and log-gamma differences lose digits.
MAX_DF_NUMERATOR, MAX_DF_DENOMINATOR = 200, 10_000
BATCH = 256
_F, _A, _B, _LOG_BETA, _FRONT = range(5)


@kernel
def f_tails(f: Floats, df1: Floats, df2: Floats, out: Floats, scratch: Floats) -> None:
    """``f`` and ``out`` have a row for each pair of df. Gives NaN past the limits above."""
    width, vectors = f.shape[1], as_vectors(scratch)
    a = b = log_beta = np.nan
    row = column = 0
    for start in range(0, f.size, BATCH):
        count = min(BATCH, f.size - start)
        for k in range(count):
            if df2[row] != 2 * a or df1[row] != 2 * b:
                a, b, log_beta = df2[row] / 2, df1[row] / 2, np.nan
                if 0 < df1[row] <= MAX_DF_NUMERATOR and 0 < df2[row] <= MAX_DF_DENOMINATOR:
                    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
            scratch[_F, k], scratch[_LOG_BETA, k] = f[row, column], log_beta
            scratch[_A, k], scratch[_B, k] = a, b
            row, column = (row, column + 1) if column + 1 < width else (row + 1, 0)
        size = (count + LANES - 1) // LANES
        for v in range(size):  # In a loop of its own, with no branch, these overlap.
            own_a, own_b = vectors[_A, v], vectors[_B, v]
            vectors[_F, v] = odds = vectors[_F, v] * own_b / own_a  # (1 − x) / x
            logs = own_b * log(odds) + (own_a + own_b) * log(1.0 / (1.0 + odds))
            vectors[_FRONT, v] = exp(logs - vectors[_LOG_BETA, v])
        for v in range(size):
            tail = _tail(vectors[_F, v], vectors[_A, v], vectors[_B, v], vectors[_FRONT, v])
            store(address_of(out), start + v * LANES, first_lanes(count - v * LANES), tail)


@routine
def _tail(odds: Vector, a: Vector, b: Vector, front: Vector) -> Vector:
    """Iₓ(a, b), given xᵃ(1 − x)ᵇ/B(a, b)."""
    # The fraction converges fast left of the mean; on the right, Iₓ(a, b) = 1 − I₁₋ₓ(b, a).
    flipped = a + b + 2.0 > (a + 1.0) * (1.0 + odds)
    x = where(flipped, odds, 1.0) / (1.0 + odds) + front * 0.0
    tail = front * _fraction(where(flipped, b, a), where(flipped, a, b), x)
    return where(flipped, 1.0 - tail, tail)


@routine
def _fraction(a: Vector, b: Vector, x: Vector) -> Vector:
    """Iₓ(a, b) over xᵃ(1 − x)ᵇ/B(a, b), as 1/(a + n₁/(a + 1 + n₂/(a + 2 + …))).

    n₂ₘ₊₁ = −(a + m)(a + b + m)x and n₂ₘ = m(b − m)x. The convergents' numerators and denominators
    follow a recurrence with no division. A lane stops once it has converged, so that its value
    does not depend on its neighbours.
    """
    top_before, top, bottom_before, bottom = splat(0.0), splat(1.0), splat(1.0), a
    final_top, final_bottom, active = top, bottom, x == x
    for m in range(500):
        odd, even = (0.0 - x) * (a + m) * (a + b + m), x * (b - (m + 1)) * (m + 1)
        scale = unit(bottom)
        first, second = (a + (2 * m + 1)) * scale, a + (2 * m + 2)
        top_before = muladd(first, top, odd * top_before * scale)
        bottom_before = muladd(first, bottom, odd * bottom_before * scale)
        top = muladd(second, top_before, even * scale * top)
        bottom = muladd(second, bottom_before, even * scale * bottom)
        moving = magnitude(top * final_bottom - final_top * bottom) > 1e-14 * magnitude(
            top * final_bottom
        )
        final_top, final_bottom = where(active, top, final_top), where(active, bottom, final_bottom)
        active &= moving
        if not anywhere(active):
            break
    return final_top / final_bottom

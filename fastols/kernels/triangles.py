"""Operations on an upper triangular factor, for one model or for eight in the lanes of vectors."""

from fastols.kernels.compiler import onward, routine
from fastols.kernels.simd.layouts import dot
from fastols.kernels.simd.vectors import (
    Vector,
    Vectors,
    anywhere,
    magnitude,
    maximum,
    muladd,
    sqrt,
    unit,
    where,
)

# A value is trusted to this fraction of its size: 128 roundings of a double, or 2 of a float32.
DOUBLE_TOLERANCE, SINGLE_TOLERANCE = 2.0**-46, 2.0**-23


@routine
def rotate_in(triangle: Vectors, row: Vectors, start: int) -> None:
    """Fold ``row[start:]`` into a triangle by Givens rotations: RᵀR grows by its outer product."""
    for k in range(start, len(triangle)):
        needed = row[k] != 0.0
        if not anywhere(needed):
            continue
        larger = maximum(magnitude(triangle[k, k]), magnitude(row[k]))
        scale = unit(larger)  # Squares stay in range.
        a, b = triangle[k, k] * scale, row[k] * scale
        length = sqrt(a * a + b * b)
        cos, sin = where(needed, a / length, 1.0), where(needed, b / length, 0.0)
        for j in onward(k, len(triangle)):
            upper, lower = triangle[k, j], row[j]
            triangle[k, j] = muladd(cos, upper, sin * lower)
            row[j] = cos * lower - sin * upper


@routine
def drop_column(triangle: Vectors, row: Vectors, j: int, dropped: Vector) -> None:
    """Where ``dropped``, leave the later columns as if column j had never been fitted."""
    for k in range(j, len(triangle)):
        row[k] = where(dropped, triangle[j, k], 0.0)
        triangle[j, k] = where(dropped, 0.0, triangle[j, k])
    rotate_in(triangle, row, j + 1)


@routine
def regress(triangle: Vectors, pivots: Vectors, j: int, slopes: Vectors) -> None:
    """Regress column j on the earlier ones. ``pivots`` is 1 / diagonal, or 0 where dropped."""
    for i in range(j - 1, -1, -1):
        slopes[i] = (triangle[i, j] - dot(triangle[i], slopes, i + 1, j)) * pivots[i]


@routine
def rounding_noise(slopes: Vectors, noises: Vectors, j: int) -> Vector:
    """How far from zero rounding could leave column j's residual, were it an exact combination.

    That is τⱼ‖xⱼ‖ + Σ τᵢ|bᵢ|‖xᵢ‖, with each τ‖x‖ in ``noises``. The rule has no units.
    """
    noise = noises[j]
    for i in range(j):
        noise = muladd(magnitude(slopes[i]), noises[i], noise)
    return noise

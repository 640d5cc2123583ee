"""The logarithm and the exponential, to a rounding or two. The C library takes one value at a time."""

import math

import numpy as np

from fastols.kernels.compiler import routine
from fastols.kernels.simd.vectors import (
    Vector,
    exponent,
    maximum,
    minimum,
    muladd,
    power_of_two,
    unit,
    where,
)

# log 2 in two parts. The first has 32 bits, so that its product with an exponent is exact.
_LOG_2_HIGH = math.floor(math.log(2.0) * 2**32) / 2**32
_LOG_2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding this leaves no bits after the point.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 1, -2))


@routine
def log(x: Vector) -> Vector:
    """With x = m·2ᵉ for m near 1, this is e·log 2 + 2·atanh((m − 1)/(m + 1))."""
    tiny = x < 2.0**-1000
    normal = where(tiny, x * 2.0**64, x * 0.5)
    m, e = normal * unit(normal), exponent(normal) - where(tiny, 64.0, -1.0)
    m, e = where(m > math.sqrt(2.0), m * 0.5, m), where(m > math.sqrt(2.0), e + 1.0, e)
    s = (m - 1.0) / (m + 1.0)
    rest = muladd(s * s * s, _polynomial(s * s, _ATANH_SERIES), e * _LOG_2_LOW)
    found = muladd(e, _LOG_2_HIGH, muladd(s, 2.0, rest))
    return where(x > 0.0, where(x < np.inf, found, x), where(x == 0.0, -np.inf, np.nan))


@routine
def exp(x: Vector) -> Vector:
    """With x = k·log 2 + r for the nearest whole k, this is 2ᵏ times a short series in r."""
    within = minimum(maximum(x, -750.0), 750.0)
    k = _nearest_whole(within * (1.0 / math.log(2.0)))
    r, half = (within - k * _LOG_2_HIGH) - k * _LOG_2_LOW, _nearest_whole(k * 0.5)
    found = _polynomial(r, _EXP_SERIES) * power_of_two(half) * power_of_two(k - half)
    return where(x == x, found, x)


@routine
def _nearest_whole(x: Vector) -> Vector:
    return (x + _ROUNDER) - _ROUNDER


@routine
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Horner's rule, from the highest power down."""
    value = x * 0.0
    for coefficient in coefficients:
        value = muladd(value, x, coefficient)
    return value

"""The gradient Xᵀr in twice the precision of a double, for one step of iterative refinement."""

from fastols.kernels.compiler import Floats, Ints, kernel, routine
from fastols.kernels.simd.layouts import n_vectors
from fastols.kernels.simd.vectors import LANES, Vector, Vectors, as_vectors, fused, splat, where
from fastols.kernels.tiles import TILE_ROWS, WEIGHTS, Rows, load_weights, locate_column, read

Pair = tuple[Vector, Vector]  # A value held as an unevaluated sum: high word, low word.


@routine
def add_pairs(high: Vector, low: Vector, other_high: Vector, other_low: Vector) -> Pair:
    """Knuth's two-sum keeps what rounding takes from the high words."""
    rounded = high + other_high
    taken = rounded - high
    return rounded, ((high - (rounded - taken)) + (other_high - taken)) + (low + other_low)


@routine
def _times(high: Vector, low: Vector, x: Vector) -> Pair:
    rounded = high * x
    return rounded, fused(high, x, 0.0 - rounded) + low * x


@kernel
def sum_gradients(
    rows: Rows,
    starts: Ints,
    slots: Ints,
    columns: Ints,
    estimate: Floats,
    shift: Floats,
    scale: Floats,
    gradient: Floats,
    tile: Floats,
    sums: Floats,
) -> None:
    """For each run and variant whose slot is not -1, sum w·r·(x − shift) by column, and w·r².

    ``estimate`` (with 0 for NaN), ``shift`` and ``scale`` are by slot; r is multiplied by the
    scale, to keep products in range. ``gradient`` has an item for each such run and variant, in
    order, of shape (2, p + 1): high words, then low words.
    """
    x, lanes, item = as_vectors(tile), as_vectors(sums), 0
    for run in range(len(slots)):
        for variant in range(slots.shape[1]):
            slot = slots[run, variant]
            if slot < 0:
                continue
            for k in range(len(columns)):
                lanes[0, k] = lanes[1, k] = splat(0.0)
            for start in range(starts[run], starts[run + 1], TILE_ROWS):
                count = min(TILE_ROWS, starts[run + 1] - start)
                load_weights(rows, variant, start, count, x, False)
                for k in range(len(columns)):
                    address = locate_column(
                        rows, variant, max(columns[k], 0), start, count, tile, k
                    )
                    for v in range(n_vectors(count)):
                        value = read(address, v, count) if columns[k] >= 0 else splat(1.0)
                        x[k, v] = where(x[WEIGHTS, v] != 0.0, value, 0.0)
                _add_tile(x, n_vectors(count), estimate[slot], scale[slot], lanes)
            _sum_lanes(sums, shift[slot], gradient[item])
            item += 1


@routine
def _add_tile(x: Vectors, size: int, estimate: Floats, scale: float, sums: Vectors) -> None:
    p = len(estimate)
    for v in range(size):
        high, low = x[p, v], splat(0.0)
        for j in range(p):
            term_high, term_low = _times(x[j, v], splat(0.0), splat(-estimate[j]))
            high, low = add_pairs(high, low, term_high, term_low)
        high, low = add_pairs(high * scale, splat(0.0), low * scale, splat(0.0))
        x[p, v] = high  # The response's place takes the residual, which gives the sum of w·r².
        high, low = _times(high, low, x[WEIGHTS, v])
        for j in range(p + 1):
            term_high, term_low = _times(high, low, x[j, v])
            sums[0, j], sums[1, j] = add_pairs(sums[0, j], sums[1, j], term_high, term_low)


@routine
def _sum_lanes(sums: Floats, shift: Floats, gradient: Floats) -> None:
    """Add up the lanes, and take shift·Σwr from each column before anything is rounded."""
    for j in range(gradient.shape[1]):
        high, low = 0.0, 0.0
        if j < len(shift) and shift[j] != 0.0:
            high, low = _times(gradient[0, 0], gradient[1, 0], -shift[j])
        for lane in range(j * LANES, (j + 1) * LANES):
            high, low = add_pairs(high, low, sums[0, lane], sums[1, lane])
        gradient[0, j], gradient[1, j] = high, low

"""Add a tile's rows to the totals of their levels or clusters, eight columns at a time."""

from fastols.kernels.compiler import routine
from fastols.kernels.moves import int64_at
from fastols.kernels.simd.layouts import n_vectors
from fastols.kernels.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    first_lanes,
    load,
    prefetch,
    store,
    transposed,
)
from fastols.kernels.tiles import TILE_ROWS

AHEAD = 32  # Rows.
PLACES = TILE_ROWS + AHEAD


@routine
def add_rows(tile: Vectors, width: int, padded: bool, count: int, places: int, table: int) -> None:
    """Add each row's first columns to a table, from its place on. ``padded`` widths are whole vectors.

    A load waits for any store to its place. So eight rows of one place are summed first.
    """

    def add(panel: int, row: int, terms: Vector) -> None:
        place, inside = (
            int64_at(places, row) + panel,
            first_lanes(LANES if padded else width - panel),
        )
        prefetch(table, int64_at(places, row + AHEAD) + panel)
        store(table, place, inside, load(table, place, inside) + terms)

    for panel in range(0, width, LANES):
        z = tile[panel:]
        for v in range(n_vectors(count)):
            i = v * LANES
            low, high = (z[0, v], z[1, v], z[2, v], z[3, v]), (z[4, v], z[5, v], z[6, v], z[7, v])
            a, b, c, d, e, f, g, h = by_row = transposed((*low, *high))
            first, differ = int64_at(places, i), int64_at(places, i) ^ int64_at(places, i + 7)
            for lane in range(1, 7 if differ == 0 else 0):
                differ |= first ^ int64_at(places, i + lane)
            if differ == 0:
                add(panel, i, ((a + b) + (c + d)) + ((e + f) + (g + h)))
            else:
                for lane in range(LANES):
                    add(panel, i + lane, by_row[lane])

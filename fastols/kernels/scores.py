"""Scores summed by cluster or by period, for robust covariances."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.basis import FIT, SIGMA, RowModels, fit_rows, load_basis, model_of
from fastols.kernels.compiler import Floats, Indices, Ints, kernel, onward, routine
from fastols.kernels.simd.layouts import fill_zeros, n_vectors
from fastols.kernels.simd.vectors import LANES, Vectors, address_of, as_vectors, prefetch, where
from fastols.kernels.state import add_digest
from fastols.kernels.tally import add_rows
from fastols.kernels.tiles import TILE_ROWS, WEIGHTS, Rows, load_weights


class Sums(NamedTuple):
    """Space for a slot for each code in each run. Slots are taken in order of first appearance."""

    # (slots, p + 1): Σ z·w·r / σ, for z as in ``RowModels``; then the count of rows.
    totals: Floats
    first_rows: Indices  # (slots)
    starts: Ints  # (runs + 1): each run's first slot. It comes in as zeros.
    digests: Floats  # (runs)
    latest: Indices  # Each code's last slot. It comes in as -1.
    places: Ints  # Scratch space: where a tile's rows stand among the totals.


@kernel
def sum_scores(
    rows: Rows,
    starts: Ints,
    run_models: Ints,
    models: RowModels,
    codes: Indices,
    out: Sums,
    tile: Floats,
) -> None:
    """Sum the scores of the usable rows by run and code. A run whose model is -1 gets no slots."""
    z, p = as_vectors(tile), models.estimate.shape[1]
    for run in range(len(run_models)):
        out.digests[run], out.starts[run + 1] = 0.0, out.starts[run]
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            digest = load_weights(rows, 0, start, count, z, False)[1]
            out.digests[run] = add_digest(out.digests[run], digest)
            if run_models[run] >= 0:
                model = model_of(models, run_models[run])
                _find_slots(codes, start, tile[WEIGHTS, :count], run, out)
                load_basis(rows, start, count, model, tile)
                fit_rows(z, n_vectors(count), model, False, True)
                _weigh(z, n_vectors(count), p, model.scale[SIGMA])
                add_rows(z, p + 1, False, count, address_of(out.places), address_of(out.totals))


@routine
def _find_slots(codes: Indices, start: int, weights: Floats, run: int, out: Sums) -> None:
    """Find or open each usable row's slot. Other rows, and padding, add zeros to any."""
    width, first, taken = out.totals.shape[1], out.starts[run], out.starts[run + 1]
    for i in onward(0, len(weights)):
        code = np.uint32(codes[start:][i])
        slot = out.latest[code]
        if weights[i] != 0.0 and slot < first:
            slot = out.latest[code] = taken
            out.first_rows[slot], taken = start + np.int64(i), taken + 1
            fill_zeros(out.totals[slot])
        out.places[i] = max(slot, 0) * width
    for i in onward(len(weights), n_vectors(len(weights)) * LANES):
        out.places[i] = 0
    out.starts[run + 1] = taken


@routine
def _weigh(z: Vectors, size: int, p: int, sigma: float) -> None:
    """Turn a tile of columns and fitted values into the terms of ``Sums.totals``."""
    for v in range(size):
        usable = z[WEIGHTS, v] != 0.0
        factor = z[WEIGHTS, v] * (z[p, v] - z[FIT, v]) * (1.0 / sigma)
        for j in onward(0, p):
            z[j, v] = where(usable, z[j, v] * factor, 0.0)
        z[p, v] = where(usable, 1.0, 0.0)


@kernel
def add_sums(totals: Floats, targets: Ints, out: Floats) -> None:
    """Add each row of totals to its target."""
    for k in range(len(targets)):
        prefetch(address_of(out), targets[min(k + 16, len(targets) - 1)] * out.shape[1])
        target = out[targets[k]]
        for j in onward(0, len(target)):
            target[j] += totals[k, j]


@kernel
def whiten_sums(totals: Floats, order: Ints, models: Ints, whitening: Floats, out: Floats) -> None:
    """Give each column of ``out`` a row of totals, times its model's upper triangular matrix."""
    for k in range(len(order)):
        prefetch(address_of(totals), order[min(k + 16, len(order) - 1)] * totals.shape[1])
        row, matrix = totals[order[k]], whitening[models[order[k]]]
        for j in range(len(out)):
            total = 0.0
            for i in onward(0, j + 1):
                total += row[i] * matrix[i, j]
            out[j, k] = total

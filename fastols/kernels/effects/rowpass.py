"""The row pass under absorbed effects: each tile is swept in the cache, and never stored."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.basis import RowModels, model_of
from fastols.kernels.compiler import Floats, Ints, kernel
from fastols.kernels.effects.sweep import WEIGHT, Coded, digest_levels, find_places, sweep_tile
from fastols.kernels.rowpass import Outputs, pass_tile, put
from fastols.kernels.simd.layouts import n_vectors
from fastols.kernels.simd.vectors import LANES, as_vectors, prefetch, splat, sqrt
from fastols.kernels.state import add_digest
from fastols.kernels.tiles import TILE_ROWS, Rows, load_weights


class Sweeper(NamedTuple):
    """What sweeps some variants' rows, and where it puts them."""

    effects: Coded
    shifts: Floats  # (models, columns)
    tile: Floats
    swept: Rows  # The tile's columns, and then its levels' weights.
    level_column: bool  # Whether to turn those weights W into 1/√W.


@kernel
def pass_swept_runs(
    rows: Rows,
    starts: Ints,
    run_models: Ints,
    models: RowModels,
    sweeper: Sweeper,
    targets: Ints,
    out: Outputs,
    tile: Floats,
    meat: Floats,
) -> None:
    """``pass_runs`` for several variants, which share the work on the fixed inputs and the codes.

    ``run_models`` is (runs, variants), as are the flattened digests and meat of ``out``. Each variant
    has a row of ``targets``, in place of the addresses in ``out``, which are scratch space.
    """
    effects, shifts, swept_tile, swept, level_column = sweeper
    totals, addresses = as_vectors(swept_tile)[WEIGHT], out.addresses
    for run in range(len(run_models)):
        for start in range(starts[run], starts[run + 1], TILE_ROWS):
            count = min(TILE_ROWS, starts[run + 1] - start)
            find_places(effects, start, count, starts[-1], swept_tile)
            for variant, model in enumerate(run_models[run]):
                own = run * len(targets) + variant
                digest = load_weights(rows, variant, start, count, as_vectors(tile), variant > 0)[1]
                digest += digest_levels(rows, variant, shifts.shape[1] - 1, start, count, effects)
                out.digests[own] = add_digest(out.digests[own], digest)
                for k, target in enumerate(targets[variant]):
                    addresses[k] = target + 8 * start if target else 0
                    for v in range(n_vectors(count) if target else 0):  # Arrives during the sweep.
                        prefetch(target, start + v * LANES)
                if model < 0:
                    for address in addresses:
                        for v in range(n_vectors(count)):
                            put(address, 0, count, v, splat(np.nan))
                    continue
                sweep_tile(rows, variant, start, count, shifts[model], effects, swept_tile)
                for v in range(n_vectors(count) if level_column else 0):
                    totals[v] = sqrt(1.0 / totals[v])
                pass_tile(swept, 0, count, model_of(models, model), out, addresses, tile, meat)
                for i in range(len(meat)):
                    for j in range(i, len(meat)):
                        out.meat[own, i, j] += meat[i, j]

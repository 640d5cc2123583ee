"""Short runs of rows, eight at a time: each gets a lane, so that no sum has to cross lanes."""

from typing import NamedTuple

import numpy as np

from fastols.kernels.compiler import Floats, Ints, routine
from fastols.kernels.simd.layouts import interleave, lane_index
from fastols.kernels.simd.vectors import LANES, Vector, aligned, lane_numbers, splat, where
from fastols.kernels.tiles import Rows, new_tile
from fastols.thresholds import THRESHOLDS


class Stage(NamedTuple):
    """Scratch space in which eight short runs look like one to the loader."""

    inputs: Floats  # Those of eight runs, interleaved.
    rows: Rows  # Describes them to the loader.
    tile: Floats


def split_runs(starts: Ints, width: int) -> tuple[Ints, Ints]:
    """The runs that are best taken eight at a time, and the others."""
    if len(starts) > LANES and width <= THRESHOLDS.widest_across:
        short = starts[1:] - starts[:-1] <= THRESHOLDS.short_run
        if np.count_nonzero(short) >= min(len(short), THRESHOLDS.worth_compiling):
            return short.nonzero()[0], (~short).nonzero()[0]
    return np.arange(0), np.arange(len(starts) - 1)


def interleaved_arrays(count: int) -> tuple[Floats, Ints]:
    """Space for some values of eight runs, and the address of each array."""
    arrays = aligned(count, (THRESHOLDS.short_run + 1) * LANES)
    return arrays, arrays.ctypes.data + arrays.strides[0] * np.arange(count)


def new_stage(rows: Rows, columns: int) -> Stage:
    """A stage for some rows, whose tile holds some columns."""
    inputs, addresses = interleaved_arrays(rows.addresses.shape[1])
    return Stage(
        inputs,
        rows._replace(addresses=addresses[None]),
        new_tile(columns, THRESHOLDS.short_run * LANES),
    )


@routine
def next_runs(runs: Ints, targets: Ints, place: int) -> tuple[Vector, int]:
    """Eight runs from a place in the list on, and the place after them.

    Runs whose target is -1 are skipped. The last run fills any spare lanes; with none, all are -1.
    """
    eight, lane = splat(-1.0), 0
    while lane < LANES and place < len(runs):
        if targets[runs[place]] >= 0:
            eight, lane = where(lane_numbers() >= lane, runs[place], eight), lane + 1
        place += 1
    return eight, place


@routine
def of_runs(values: Ints, runs: Vector) -> Vector:
    """The item of each lane's run."""
    found = splat(0.0)
    for lane in range(LANES):
        found = where(lane_numbers() == lane, values[lane_index(runs, lane)], found)
    return found


@routine
def stage_runs(
    rows: Rows, variant: int, starts: Ints, runs: Vector, stage: Stage
) -> tuple[Vector, Vector]:
    """Interleave the inputs of eight runs. Returns where they start, and their counts of rows."""
    start = of_runs(starts, runs)
    count = of_runs(starts, runs + 1.0) - start
    for k in range(len(stage.inputs)):
        interleave(rows.addresses[variant, k], start, 1, count, stage.inputs[k])
    return start, count

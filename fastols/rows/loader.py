"""Describe a design, and the arrays of one block, to the kernels' row loader."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastols.formula.design import Design, Input, varies
from fastols.formula.syntax import Node
from fastols.io.arrays import new_array
from fastols.kernels.accumulate import accumulate
from fastols.kernels.compiler import Floats, Ints
from fastols.kernels.state import State
from fastols.kernels.tiles import Rows
from fastols.rows.blocks import Block
from fastols.rows.doubles import address_of
from fastols.rows.kernel_inputs import Inputs

Learnt = Mapping[Node, Floats]  # Each transform's parameters: (groups, variants or 1, k).


class Loader:
    """The part of ``Rows`` that is the same for every block."""

    def __init__(self, design: Design) -> None:
        self.design = design
        place = {value: index for index, value in enumerate(design.inputs)}
        codes: dict[Input, dict[Any, int]] = {
            factor: {level: code for code, level in enumerate(levels)}
            for factor, levels in design.levels.items()
        }
        columns = design.columns + design.raw
        parts = [
            (place[value], codes[value][level] if value in codes else -1)
            for column in columns
            for value, level in column
        ]
        self.template = Rows(
            addresses=np.empty((0, 0), np.int64),
            parts=np.array(parts, np.int64).reshape(-1, 2),
            first_part=np.array([0, *map(len, columns)]).cumsum(),
            first_level=np.array([0, *map(len, design.levels.values())]).cumsum(),
            weight_input=-1 if design.weights is None else place[design.weights],
            fixed_inputs=len(design.inputs)
            - sum(Node("each", side) in place for side in design.each),
            fixed_columns=sum(not varies(column) for column in design.columns),
        )
        self.sides = {
            place[Node("each", side)]: side for side in design.each if Node("each", side) in place
        }
        self.bytes_a_state = self.new_state(0).bytes_each

    def new_state(self, models: int) -> State:
        template = self.template
        columns, levels = len(template.first_part) - 1, int(template.first_level[-1])
        return State.empty(models, columns, levels, len(self.design.columns), new_array)

    def rows(self, inputs: Inputs, variants: Sequence[int]) -> Rows:
        """The rows of some variants. They are valid for as long as ``inputs`` is alive."""
        fixed = self.template.fixed_inputs
        addresses = np.empty((len(variants), len(self.design.inputs)), np.int64)
        addresses[:, :fixed] = inputs.addresses(self.design.inputs[:fixed])
        for place, side in self.sides.items():
            addresses[:, place] = inputs.addresses(self.design.alternatives(side, variants))
        return Rows(addresses, *self.template[1:])

    def load(self, block: Block, variants: Sequence[int], learnt: Learnt) -> tuple[Rows, object]:
        """The rows of a block, and what keeps them alive. ``learnt`` is by run."""
        inputs = Inputs(
            block, self.design.levels, {node: known[:, 0] for node, known in learnt.items()}
        )
        if all(known.shape[1] == 1 for known in learnt.values()):
            return self.rows(inputs, variants), inputs
        alive, addresses = [], []
        for variant in variants:  # Their usable rows differ, and so does what was learnt.
            inputs = inputs.relearnt(
                {node: known[:, variant % known.shape[1]] for node, known in learnt.items()}
            )
            alive.append(inputs)
            addresses.append(self.rows(inputs, [variant]).addresses)
        return self.template._replace(
            addresses=np.concatenate(addresses), fixed_inputs=0, fixed_columns=0
        ), alive


def reduce_columns(
    columns: Sequence[Floats] | Floats, weights: Floats | None, starts: Ints, factored: bool = False
) -> State:
    """The state of each run of some contiguous arrays."""
    width, n_runs = len(columns), len(starts) - 1
    addresses = [
        address_of(values) for values in (*columns, *([] if weights is None else [weights]))
    ]
    rows = Rows(
        addresses=np.array([addresses]),
        parts=np.column_stack([np.arange(width), np.full(width, -1)]),
        first_part=np.arange(width + 1),
        first_level=np.zeros(1, np.int64),
        weight_input=-1 if weights is None else width,
        fixed_inputs=len(addresses),
        fixed_columns=0,
    )
    state = State.empty(n_runs, width, 0, width)
    accumulate(rows, starts, np.arange(n_runs).reshape(-1, 1), state, factored)
    return state

"""Describe a design, and the arrays of one block, to the kernels' row loader."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastols.formula.design import Design, Input, level_label, varies
from fastols.formula.syntax import Node
from fastols.kernels.compiler import Flags, Floats
from fastols.kernels.tiles import Rows
from fastols.rows.blocks import Block
from fastols.rows.doubles import address_of
from fastols.rows.kernel_inputs import Inputs, column_name

Learnt = Mapping[Node, Floats]  # Each transform's parameters: (groups, variants or 1, k).
_KEEP_INVALID = np.zeros(0, np.bool_)


class Shape(NamedTuple):
    """The size of a design's state."""

    columns: int  # The raw predictors too.
    levels: int
    width: int  # Of its triangle.


class Loaded(NamedTuple):
    """Rows that kernels can read."""

    packed: Rows  # It holds only the arrays' addresses.
    shape: Shape
    owner: object  # It keeps the arrays alive.

    @property
    def n_variants(self) -> int:
        """How many of the design's variants these are of."""
        return len(self.packed.addresses)

    def since(self, row: int) -> "Loaded":
        """The rows from one on."""
        later = self.packed._replace(addresses=self.packed.addresses + 8 * row)
        return self._replace(packed=later)

    def reweighted(self, weights: Floats, in_digest: bool = True) -> "Loaded":
        """One variant's rows under other weights, which may be left out of their digest."""
        packed = self.packed._replace(
            addresses=np.append(self.packed.addresses, [[address_of(weights)]], axis=1),
            derived_inputs=self.packed.derived_inputs + (not in_digest),
            weight_input=self.packed.addresses.shape[1],
        )
        return Loaded(packed, self.shape, (self.owner, weights))


class Loader:
    """Loads blocks under one design.

    Given ``met_invalid``, one flag, it drops a row that would make its model invalid, and sets that.
    """

    def __init__(self, design: Design, met_invalid: Flags = _KEEP_INVALID) -> None:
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
        self.sides = {
            place[Node("each", side)]: side for side in design.each if Node("each", side) in place
        }
        self.names: dict[str, np.ndarray] = {}  # Of the sides that list nothing but columns.
        for side in self.sides.values():
            names = list(map(column_name, design.each[side]))
            if None not in names and not (side == "response" and design.offset):
                self.names[side] = np.array(names, object)
        hashes = [_hash_of(level) for levels in design.levels.values() for level in levels]
        self.template = Rows(
            addresses=np.empty((0, 0), np.int64),
            parts=np.array(parts, np.int64).reshape(-1, 2),
            first_part=np.array([0, *map(len, columns)]).cumsum(),
            first_level=np.array([0, *map(len, design.levels.values())]).cumsum(),
            level_hashes=np.array([*hashes, np.nan]),
            weight_input=-1 if design.weights is None else place[design.weights],
            fixed_inputs=len(design.inputs) - len(self.sides),
            fixed_columns=sum(not varies(column) for column in design.columns),
            met_invalid=met_invalid,
        )
        self.shape = Shape(len(columns), len(hashes), len(design.columns))

    def of_inputs(self, inputs: Inputs, variants: Sequence[int]) -> Loaded:
        """The rows of some variants, from a block's inputs."""
        fixed = self.template.fixed_inputs
        addresses = np.empty((len(variants), len(self.design.inputs)), np.int64)
        addresses[:, :fixed] = inputs.addresses(self.design.inputs[:fixed])
        for place, side in self.sides.items():
            if side in self.names:
                chosen = self.design.choices(side, np.asarray(variants, np.int64))
                addresses[:, place] = inputs.column_addresses(self.names[side][chosen].tolist())
            else:
                addresses[:, place] = inputs.addresses(self.design.inputs_for(side, variants))
        return Loaded(Rows(addresses, *self.template[1:]), self.shape, inputs)

    def of_arrays(self, arrays: Sequence[Floats]) -> Loaded:
        """The rows of one variant, from a contiguous array for each of the design's inputs."""
        addresses = np.array([list(map(address_of, arrays))])
        return Loaded(self.template._replace(addresses=addresses), self.shape, arrays)

    def of_block(self, block: Block, variants: Sequence[int], learnt: Learnt) -> Loaded:
        """The rows of some variants of a block. ``learnt`` is by run."""
        inputs = Inputs(
            block, self.design.levels, {node: known[:, 0] for node, known in learnt.items()}
        )
        if all(known.shape[1] == 1 for known in learnt.values()):
            return self.of_inputs(inputs, variants)
        each = []
        for variant in variants:  # Their usable rows differ, and so does what was learnt.
            inputs = inputs.relearnt(
                {node: known[:, variant % known.shape[1]] for node, known in learnt.items()}
            )
            each.append(self.of_inputs(inputs, [variant]))
        addresses = np.concatenate([one.packed.addresses for one in each])
        n_factors = len(self.design.levels)  # They learn nothing, and kernels take them as fixed.
        packed = self.template._replace(
            addresses=addresses, fixed_inputs=n_factors, fixed_columns=0
        )
        return Loaded(packed, self.shape, each)


def _hash_of(level: Any) -> int:
    """What stands for a level in a digest. Its code would change as other levels are met."""
    return int.from_bytes(hashlib.blake2b(level_label(level).encode(), digest_size=6).digest())


def load_columns(columns: Sequence[Floats] | Floats, weights: Floats | None) -> Loaded:
    """The rows of some contiguous arrays, each of which is a column."""
    width, arrays = len(columns), (*columns, *([] if weights is None else [weights]))
    packed = Rows(
        addresses=np.array([list(map(address_of, arrays))]),
        parts=np.column_stack([np.arange(width), np.full(width, -1)]),
        first_part=np.arange(width + 1),
        first_level=np.zeros(1, np.int64),
        level_hashes=np.empty(0),
        weight_input=-1 if weights is None else width,
        fixed_inputs=len(arrays),
        fixed_columns=0,
        met_invalid=_KEEP_INVALID,
    )
    return Loaded(packed, Shape(width, 0, width), arrays)

"""What an executor does with one partition. Arrow goes in and out; nothing here knows Spark.

Groups are brought together as *pieces*: their states if those are enough, and else their rows.
Each task gives at least one table, even for no rows, from which the driver learns its schema.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastols.api.fit import Fit
from fastols.distributed.joining import joined
from fastols.distributed.partitions import Groups, Streamed, Tables, numbered
from fastols.estimators.aliasing import find_baselines, pool_states
from fastols.estimators.family import Family
from fastols.estimators.spec import Spec
from fastols.estimators.subsets import Subsets
from fastols.estimators.windows import Windows
from fastols.groups.keys import Keys
from fastols.io.arrays import canonical, contiguous
from fastols.io.scans import Source
from fastols.results.catalogue import Catalogue
from fastols.results.merging import estimated
from fastols.results.packing import as_lists, from_lists
from fastols.rows.loader import Loader
from fastols.states.learning import plan_designs
from fastols.states.merge import Reduced, merge
from fastols.states.reduce import blocks_for, reduce_rows
from fastols.states.states import Triangles

# Makes a table from a partition's fit, and from any further rows of its groups.
Question = Callable[[Any, pa.RecordBatchReader], pa.Table | pa.RecordBatchReader]


def states_are_enough(spec: Spec) -> bool:
    """Whether a spec's models follow from states that were made of any pieces of their groups."""
    if isinstance(spec.estimator, Windows) or any(model.design.learnt for model in spec.models):
        return False
    # A search is not merged with later rows, but it needs only the states.
    return isinstance(spec.estimator, Subsets) or spec.refusal("merge") is None


def may_share_baselines(spec: Spec) -> bool:
    """Whether other partitions may decide a group's baselines, which takes a set of two columns."""
    widths = (len(model.coefficients) - model.formula.intercept for model in spec.models)
    return bool(spec.by) and max(widths) > 1


@dataclass(frozen=True)
class Tasks(ABC):
    """The tasks of a spec that has its ``models``. A table of pieces starts with the keys."""

    spec: Spec

    @abstractmethod
    def states(self, pieces: Tables) -> Reduced[Triangles]:
        """One state for each group."""

    @abstractmethod
    def fit(self, pieces: Tables, rows: Source | None) -> Any:
        """The fit of some whole groups. States may come with their ``rows``."""

    def pool(self, pieces: Tables) -> bytes:
        """The state of all of some whole groups, which only this job's ``answer`` reads."""
        keys, states = self.states(pieces)
        pairs = zip(self.spec.models, states, strict=True)
        pooled = [pool_states(Family(keys, [model], own), model) for model, own in pairs]
        return pickle.dumps(_packed(self.spec, Reduced(Keys([], 1), pooled)))

    def answer(self, question: Question, schema: pa.Schema, mixed: Tables) -> Tables:
        """A question's table, for the groups of a partition.

        ``mixed`` has a row for each pool, if any; for each piece; and then any further rows, which
        are streamed. Its columns are ``schema``'s, for those rows; the pieces'; a place, null but
        for a piece; and a pool.
        """
        tables, pieces, pools = iter(mixed), list[pa.Table](), set[bytes]()
        for table in tables:
            n_pieces, n_pools = (len(one) - one.null_count for one in table.columns[-2:])
            pools.update(table.columns[-1][:n_pools].to_pylist())
            if n_pieces:
                own = table.slice(n_pools, n_pieces)
                pieces.append(own.select(range(len(schema), table.num_columns - 2)))
            if n_pools + n_pieces < table.num_rows:
                tables = chain([table.slice(n_pools + n_pieces)], tables)
                break
        tasks = self._knowing(pools) if pools and pieces else self
        rows = Streamed(tables, schema)
        found = question(tasks.fit(pieces, rows), rows.reader())
        return [found] if isinstance(found, pa.Table) else _tables_of(found)

    def _knowing(self, pools: Collection[bytes]) -> "Tasks":
        """The same tasks, with the baselines that every partition's pool shows."""
        spec = self.spec
        _, states = _merged(replace(spec, by=()), map(pickle.loads, sorted(pools)))
        with np.errstate(all="ignore"):
            models = [
                replace(model, baselines=find_baselines(model, own, spec.threads))
                for model, own in zip(spec.models, states, strict=True)
            ]
        return replace(self, spec=replace(spec, models=models))


def _tables_of(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    return chain([reader.schema.empty_table()], map(pa.table, reader))


@dataclass(frozen=True)
class StateTasks(Tasks):
    """Tasks whose pieces are states: a row for a group in a partition, with its keys and then lists."""

    def reduce(self, rows: Tables) -> Tables:
        """The states of a partition's rows."""
        yield _packed(self.spec, _reduced(self.spec, Streamed(rows, self.spec.schema)))

    def merge(self, pieces: Tables) -> Tables:
        """One piece for each group."""
        yield _packed(self.spec, self.states(pieces))

    def states(self, pieces: Tables) -> Reduced[Triangles]:
        return _merged(self.spec, pieces)

    def fit(self, pieces: Tables, rows: Source | None) -> Fit:
        spec = replace(self.spec, models=())  # Rows that are added later may bring new levels.
        return Fit(estimated(spec, self.states(pieces), self.spec.models, {}, rows))


@dataclass(frozen=True)
class RowTasks(Tasks):
    """Tasks whose pieces are rows of ``schema``, which ``call`` fits as it would any table."""

    schema: pa.Schema
    call: Callable[[Source], Any]

    def states(self, pieces: Tables) -> Reduced[Triangles]:
        return _reduced(self.spec, Groups(pieces, self.schema, self.spec))

    def fit(self, pieces: Tables, rows: Source | None) -> Any:
        return self.call(Groups(pieces, self.schema, self.spec))

    def unpickled(self, answers: pa.Table) -> Catalogue:
        """All the models in the answers to ``pickled``, which only this job's own tasks gave."""
        catalogues = [pickle.loads(value.as_buffer()) for value in answers.column(0)]
        return joined(self.spec, catalogues or [self.fit([], None)._catalogue])


def pickled(fit: Fit, _: pa.RecordBatchReader) -> pa.Table:
    """The question whose answer is the fit itself, as one value."""
    return pa.table([pa.array([pickle.dumps(fit._catalogue)])], numbered(1))


def _reduced(spec: Spec, rows: Source) -> Reduced[Triangles]:
    """The states of some rows, by QR, so that they need not be read again."""
    designs = [model.design for model in spec.models]
    # An invalid row spoils the windows that hold it, and not its whole group.
    dropping = [np.zeros(1, np.bool_)] if isinstance(spec.estimator, Windows) else []
    blocks = blocks_for(designs, spec.open(rows), spec.executor())
    with np.errstate(all="ignore"):
        plans = plan_designs(blocks, [Loader(design, *dropping) for design in designs])
        return reduce_rows(blocks, plans, Triangles)


def _merged(spec: Spec, tables: Tables) -> Reduced[Triangles]:
    """With sorted keys. A lone table would pass unmerged, so an empty one comes first."""
    nothing = _reduced(spec, Streamed([], spec.schema))
    pieces = chain([nothing], (_unpacked(spec, table) for table in tables))
    return merge(pieces, spec.threads, lambda: [None] * len(spec.by))


def _packed(spec: Spec, reduced: Reduced[Triangles]) -> pa.Table:
    keys, states = reduced
    lists = [
        as_lists(array.reshape(keys.size, model.design.n_variants, *array.shape[1:]))
        for model, state in zip(spec.models, states, strict=True)
        for array in state.arrays().values()
    ]
    return pa.table([*keys.columns, *lists], numbered(len(keys.columns) + len(lists)))


def _unpacked(spec: Spec, table: pa.Table) -> Reduced[Triangles]:
    columns, states = iter(table.columns), []
    kinds = (spec.schema.field(name).type for name in spec.by)
    keys = [canonical(contiguous(next(columns).cast(kind))) for kind in kinds]
    for model in spec.models:
        variants, arrays = model.design.n_variants, {}
        for name, like in Triangles.empty(0, Loader(model.design).shape).arrays().items():
            by_group = from_lists(next(columns), (variants, *like.shape[1:]))
            arrays[name] = by_group.reshape(table.num_rows * variants, *like.shape[1:])
        states.append(Triangles.of_arrays(arrays))
    return Reduced(Keys(keys, table.num_rows), states)

"""A Fit as one Parquet file: a row for each model, and JSON in the footer. No code is stored.

docs/format.md describes it. Every release must open every earlier version.
"""

import base64
import hashlib
import json
import math
import mmap
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastols.errors import DataError
from fastols.estimators.fitted import Fitted, Sandwich
from fastols.estimators.status import STATUSES
from fastols.formula.design import Model, build_models, find_factors
from fastols.formula.expressions import require_condition
from fastols.formula.names import Names
from fastols.formula.syntax import Node, parse
from fastols.formula.terms import read_formula
from fastols.groups.index import sorted_groups
from fastols.groups.keys import Keys
from fastols.io.arrays import (
    buffer_of,
    canonical,
    contiguous,
    from_constants,
    from_numpy,
    kind_of_type,
    plain_type,
)
from fastols.io.files import locate, naming
from fastols.io.scans import Wanted
from fastols.io.writers import replacing
from fastols.kernels.compiler import Floats
from fastols.kernels.solver import Solution
from fastols.kernels.state import State
from fastols.kernels.threads import default_threads
from fastols.results.catalogue import Call, Catalogue
from fastols.rows.loader import Loader

VERSION = 1
_FOOTER_KEY, _CHECKSUM_KEY = b"fastols", b"fastols.sha256"
_NO_CHECKSUM = b"-" * 64  # Stands in the checksum's place while that is computed.
_SIGNS_OF_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    RecursionError,
    OSError,
    pa.ArrowException,
)
_PLAIN_OPTIONS = ("weights", "min_obs", "vcov", "container", "listed", "placed")
_MOST_PLACES = 2**20  # A narrowed search may keep a late place and few models.
_SOLUTION = ("estimate", "unit_error", "summary")


def _packed(table: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def _unpacked(text: str) -> pa.Table:
    table = pa.ipc.open_stream(base64.b64decode(text)).read_all()
    table.validate(full=True)
    return table


def _packed_values(values: Any) -> str:
    return _packed(pa.table({"values": values}))


def as_lists(values: Floats) -> pa.Array:
    """One flat list for each model."""
    offsets = np.arange(len(values) + 1) * math.prod(values.shape[1:])
    return pa.LargeListArray.from_arrays(from_numpy(offsets), from_numpy(values.ravel()))


def from_lists(column: pa.ChunkedArray, shape: Sequence[int]) -> Floats:
    lists = contiguous(column)
    flat = lists.flatten().cast(pa.float64())
    if flat.null_count or set(lists.value_lengths().unique().to_pylist()) - {math.prod(shape)}:
        raise ValueError(f"a list does not hold {math.prod(shape)} numbers")
    return buffer_of(flat, np.float64).reshape(len(column), *shape).copy()


def _part_table(catalogue: Catalogue, number: int) -> pa.Table:
    part = catalogue.parts[number]
    nothing = np.empty((part.size, 0))
    arrays = {
        **part.state._asdict(),
        **{name: getattr(part.solution, name) for name in _SOLUTION},
        "noise": part.noise,
        "learnt": np.hstack([nothing, *(part.learnt[node] for node in part.model.design.learnt)]),
        "meat": nothing if part.sandwich is None else part.sandwich.meat,
    }
    columns = {
        f"key_{k}": column for k, column in enumerate(catalogue.keys.take(part.group).columns)
    }
    columns |= {
        "formula": np.full(part.size, number),
        "lane": part.lane,
        "status": part.status,
        "df_test": part.df_test,
    }
    return pa.table(columns | {name: as_lists(values) for name, values in arrays.items()})


def _footer(catalogue: Catalogue) -> dict[str, Any]:
    call = catalogue.call
    designs = list(dict.fromkeys(part.model.design for part in catalogue.parts))
    return {
        "version": VERSION,
        **{name: getattr(call, name) for name in _PLAIN_OPTIONS},
        "columns": call.columns,
        "roles": call.roles,
        "by": call.by,
        "keys": sorted(call.wanted.keys),
        "labels": list(call.wanted.labels),
        "subset": call.subset and call.subset.span.source,
        "schema": _packed(call.schema.empty_table()),
        "categories": {
            name: _packed_values(values) for name, values in catalogue.categories.items()
        },
        "narrowed": catalogue.narrowed,
        "designs": [
            {
                "formulas": design.formulas,
                "singles": [
                    name for name, kind in _kinds_of(catalogue, design).items() if kind == "single"
                ],
                "levels": [
                    _packed_values(from_constants(levels)) for levels in design.levels.values()
                ],
            }
            for design in designs
        ],
        "formulas": [
            {
                "text": part.model.formula.text,
                "design": designs.index(part.model.design),
                "selected": part.selected,
                "robust": part.sandwich is not None,
            }
            for part in catalogue.parts
        ],
    }


def _kinds_of(catalogue: Catalogue, design: object) -> Mapping[str, str]:
    return next(part.model.kinds for part in catalogue.parts if part.model.design is design)


def save(catalogue: Catalogue, path: Any) -> None:
    table = pa.concat_tables(
        _part_table(catalogue, number) for number in range(len(catalogue.parts))
    )
    footer = {_FOOTER_KEY: json.dumps(_footer(catalogue)), _CHECKSUM_KEY: _NO_CHECKSUM}
    with replacing(path, catalogue.paths) as scratch:
        with pq.ParquetWriter(scratch, table.schema, use_dictionary=False) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata(footer)
        with scratch.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            checksum = _checksum(content)
            file.seek(content.rfind(_NO_CHECKSUM))
            file.write(checksum)


def _checksum(content: bytearray | mmap.mmap) -> bytes:
    """Parquet's own checksums are of pages, and leave out their headers and the footer."""
    return hashlib.sha256(content).hexdigest().encode()


def _verify(content: bytearray, stated: bytes) -> None:
    place = content.rindex(stated)
    memoryview(content)[place : place + len(stated)] = _NO_CHECKSUM
    if _checksum(content) != stated:
        raise ValueError("its checksum does not match")


def load(path: Any) -> Catalogue:
    path = os.fspath(path)
    with naming(path):
        system, place = locate(path)
        with system.open_input_file(place) as source:
            content = bytearray(source.read_buffer())
        file = pq.ParquetFile(pa.BufferReader(content))
        metadata = file.metadata.metadata or {}
    if _FOOTER_KEY not in metadata:
        raise DataError(f"{path} is not a fastols model. Load a file that Fit.save() wrote.")
    try:
        footer = json.loads(metadata[_FOOTER_KEY])
        if footer["version"] <= VERSION:
            _verify(content, metadata[_CHECKSUM_KEY])
            return _restore(file.read(), footer)
    except _SIGNS_OF_DAMAGE as error:
        raise DataError(f"{path} is a damaged fastols model ({error}). Save it again.") from error
    raise DataError(
        f"{path} has format version {footer['version']}, from a newer fastols. Upgrade to load it."
    )


def _restore(table: pa.Table, footer: Mapping[str, Any]) -> Catalogue:
    schema, columns = _unpacked(footer["schema"]).schema, tuple(footer["columns"])
    call = Call(
        columns=columns,
        roles=tuple(footer["roles"]),
        schema=schema,
        wanted=Wanted(schema.names, footer["keys"], footer["labels"]),
        by=footer["by"],
        subset=footer["subset"] and Names(columns).bind(parse(footer["subset"])),
        threads=default_threads(),
        progress=None,
        **{name: footer[name] for name in _PLAIN_OPTIONS},
    )
    if call.container not in ("arrow", "pandas", "polars"):
        raise ValueError(f"unknown table type {call.container!r}")
    categories = {
        name: contiguous(_unpacked(text).column(0)) for name, text in footer["categories"].items()
    }
    keys, groups = _restore_keys(table, call, categories)
    designs = [_restore_models(call, stored) for stored in footer["designs"]]
    parts = []
    for number, stored in enumerate(footer["formulas"]):
        rows = np.flatnonzero(table.column("formula").to_numpy() == number)
        model = designs[stored["design"]][stored["text"]]
        parts.append(_restore_part(table.take(rows), model, stored, groups[rows], call.threads))
    if not parts or sum(part.size for part in parts) != table.num_rows:
        raise ValueError("a model has no formula")
    return Catalogue(call, keys, categories, parts, None, bool(footer["narrowed"]))


def _restore_keys(
    table: pa.Table, call: Call, categories: Mapping[str, pa.Array]
) -> tuple[Keys, np.ndarray]:
    columns = [
        canonical(contiguous(table.column(f"key_{k}"))).cast(
            plain_type(call.schema.field(name).type)
        )
        for k, name in enumerate(call.by)
    ]
    return sorted_groups(columns, table.num_rows, list(map(categories.get, call.by)))


def _restore_models(call: Call, stored: Mapping[str, Any]) -> dict[str, Model]:
    kinds = {field.name: kind_of_type(field.type) for field in call.schema}
    kinds |= dict.fromkeys(stored["singles"], "single")
    if call.subset is not None:
        require_condition(call.subset, kinds)
    formulas = [read_formula(text, call.columns, call.roles) for text in stored["formulas"]]
    factors = dict.fromkeys(one for formula in formulas for one in find_factors(formula, kinds))
    levels = {
        factor: tuple(_unpacked(text).column(0).to_pylist())
        for factor, text in zip(factors, stored["levels"], strict=True)
    }
    return {
        model.formula.text: model for model in build_models(formulas, kinds, levels, call.weights)
    }


def _n_parameters(node: Node) -> int:
    return 4 + 2 * int(node.children[1].value) if node.calls("orthogonal") else 3  # type: ignore[arg-type]


def _restore_part(
    table: pa.Table, model: Model, stored: Mapping[str, Any], groups: np.ndarray, threads: int
) -> Fitted:
    """Shapes come from the formula, never from the file, since kernels do not check bounds."""
    p, size = len(model.coefficients), table.num_rows
    shapes = (
        Loader(model.design).new_state(0)._asdict() | Solution.empty(0, p, detailed=False)._asdict()
    )
    arrays = {
        name: from_lists(table.column(name), shapes[name].shape[1:])
        for name in (*State._fields, *_SOLUTION)
    }
    edges = np.cumsum([0, *map(_n_parameters, model.design.learnt)])
    learnt = np.split(from_lists(table.column("learnt"), [edges[-1]]), edges[1:], axis=1)
    status = table.column("status").to_numpy().astype(np.int32)
    lane = table.column("lane").to_numpy().astype(np.int64)
    n_lanes = max(size, _MOST_PLACES) if stored["selected"] else model.design.n_variants
    if ((status < 0) | (status >= len(STATUSES)) | (lane < 0) | (lane >= n_lanes)).any():
        raise ValueError("a status or a lane is out of range")
    sandwich = None
    if stored["robust"]:
        sandwich = Sandwich(
            from_lists(table.column("meat"), (p, p)),
            table.column("df_test").to_numpy().astype(float),
        )
    return Fitted(
        model=model,
        state=State(*(arrays[name] for name in State._fields)),
        noise=from_lists(table.column("noise"), [p + 1]),
        selected=bool(stored["selected"]),
        solution=Solution.empty(size, p, detailed=False)._replace(
            **{name: arrays[name] for name in _SOLUTION}
        ),
        status=status,
        threads=threads,
        group=groups,
        lane=lane,
        learnt=dict(zip(model.design.learnt, learnt, strict=False)),
        sandwich=sandwich,
    )

"""A Fit as one Parquet file: a row for each model, and JSON in the footer. No code is stored.

docs/format.md describes it. Every release must open every earlier version.
"""

import hashlib
import json
import mmap
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastols.errors import DataError
from fastols.estimators.covariance import Covariance
from fastols.estimators.estimator import Estimator
from fastols.estimators.fitted import Fitted
from fastols.estimators.spec import Spec
from fastols.estimators.status import STATUSES
from fastols.formula.design import Model, build_models, find_factors
from fastols.formula.expressions import require_condition
from fastols.formula.functions import n_parameters
from fastols.formula.names import Names
from fastols.formula.syntax import parse
from fastols.formula.terms import read_formula
from fastols.groups.index import sorted_groups
from fastols.groups.keys import Keys
from fastols.groups.runs import stable_order
from fastols.io.arrays import canonical, contiguous, from_constants, kind_of_type, plain_type
from fastols.io.files import open_parquet
from fastols.io.labels import settled_schema, settled_values
from fastols.io.locations import locate, naming, shown
from fastols.io.scans import Wanted
from fastols.io.writers import MODEL_KEY, Guard, check_model_destination, replacing
from fastols.machine import default_threads
from fastols.results import migration
from fastols.results.batches import Batch
from fastols.results.catalogue import Catalogue
from fastols.results.effects import restored_effects, stored_effects
from fastols.results.packing import as_lists, from_lists, pack, pack_values, unpack, unpack_values
from fastols.rows.loader import Loader
from fastols.states.states import Triangles

VERSION = 2
_CHECKSUM_KEY = b"fastols.sha256"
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
_PLAIN_OPTIONS = ("weights", "min_obs", "container", "listed")
_MOST_COPIES = 2**20  # A narrowed search may keep a late place and few models.
# The shape of each array of a ``Fitted`` after its first axis, for p coefficients. Others have none.
_SHAPES = {
    "p": ("estimate", "unit_error", "selection", "hidden", "held", "by_coefficient"),
    "p + 1": ("tolerance",),
    "p × p": ("meat", "root"),
}
_TYPES = {"status": "int32", "variant": "int64"}
_TYPES |= dict.fromkeys(("selection", "hidden", "held"), "bool")


def _arrays_of(part: Fitted) -> dict[str, np.ndarray]:
    """Every array of a part by its column's name, which has a dot for the item of a mapping."""
    learnt = [np.empty((part.size, 0)), *(part.learnt[node] for node in part.model.design.learnt)]
    arrays = {f"states.{name}": array for name, array in part.states.arrays().items()}
    for name, value in ((one.name, getattr(part, one.name)) for one in fields(part)):
        if isinstance(value, np.ndarray) and name != "group":
            arrays[name] = value
        elif isinstance(value, Mapping) and name not in ("learnt", "shared"):
            arrays |= {f"{name}.{key}": array for key, array in value.items()}
    return arrays | {"learnt": np.hstack(learnt)}


def _part_table(catalogue: Catalogue, number: int) -> pa.Table:
    part = catalogue.parts[number]
    keys = {f"key_{k}": column for k, column in enumerate(catalogue.keys.take(part.group).columns)}
    lists = {name: as_lists(values) for name, values in _arrays_of(part).items()}
    return pa.table({**keys, "formula": np.full(part.size, number), **lists})


def _footer(catalogue: Catalogue) -> dict[str, Any]:
    spec, models = catalogue.spec, {part.model.design: part.model for part in catalogue.parts}
    numbers = {design: number for number, design in enumerate(models)}
    return {
        "version": VERSION,
        **{name: getattr(spec, name) for name in (*_PLAIN_OPTIONS, "columns", "roles", "by")},
        "tables": spec.tables is not None,
        "estimator": spec.estimator.saved(),
        "covariance": spec.covariance.saved(),
        "keys": sorted(spec.wanted.keys),
        "labels": list(spec.wanted.labels),
        "subset": spec.subset and spec.subset.span.source,
        "schema": pack(spec.schema.empty_table()),
        "categories": {name: pack_values(values) for name, values in catalogue.categories.items()},
        "narrowed_by": sorted(catalogue.narrowed_by),
        "batches": catalogue.merged_batches,
        "designs": [
            {
                "formulas": design.formulas,
                "singles": [name for name, kind in model.kinds.items() if kind == "single"],
                "levels": [pack_values(from_constants(own)) for own in design.levels.values()],
            }
            for design, model in models.items()
        ],
        "formulas": [
            {
                "text": part.model.formula.text,
                "design": numbers[part.model.design],
                "arrays": {
                    name: [array.dtype.name, array.shape[1:]]
                    for name, array in _arrays_of(part).items()
                },
                "shared": {name: pack_values(values) for name, values in part.shared.items()},
                "effects": part.effects and list(map(pack, stored_effects(part.effects))),
            }
            for part in catalogue.parts
        ],
    }


def save(catalogue: Catalogue, path: Any, guard: Guard | None = None) -> None:
    """Write a catalogue to a file, whole or not at all."""
    parts = (_part_table(catalogue, number) for number in range(len(catalogue.parts)))
    table = pa.concat_tables(parts, promote_options="default")
    footer = {MODEL_KEY: json.dumps(_footer(catalogue)), _CHECKSUM_KEY: _NO_CHECKSUM}
    with replacing(path, catalogue.paths, guard) as scratch:
        check_model_destination(path)
        with pq.ParquetWriter(scratch, table.schema, use_dictionary=False) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata(footer)
        with scratch.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            checksum = _checksum(content)
            file.seek(content.rfind(_NO_CHECKSUM))
            file.write(checksum)


def _checksum(content: bytearray | mmap.mmap) -> bytes:
    """A hash of a whole file. Parquet's own are of pages, and leave out their headers and the footer."""
    return hashlib.sha256(content).hexdigest().encode()


def _verify(content: bytearray, stated: bytes) -> None:
    place = content.rindex(stated)
    memoryview(content)[place : place + len(stated)] = _NO_CHECKSUM
    if _checksum(content) != stated:
        raise ValueError("its checksum does not match")


def load(path: Any) -> Catalogue:
    """Read the catalogue in a file of this version of the format, or of an earlier one."""
    with naming(path):
        system, place = locate(path)
        with system.open_input_file(place) as source:
            content = bytearray(source.read_buffer())
        file = open_parquet(pa.BufferReader(content))
        metadata = file.metadata.metadata or {}
    if MODEL_KEY not in metadata:
        raise DataError(f"{shown(path)} is not a fastols model. Load a file that Fit.save() wrote.")
    try:
        footer = json.loads(metadata[MODEL_KEY])
        if footer["version"] <= VERSION:
            _verify(content, metadata[_CHECKSUM_KEY])
            if footer["version"] == VERSION:
                return _restore(file.read(), footer)
            return migration.with_hidden(_restore(*migration.from_version_1(file.read(), footer)))
    except _SIGNS_OF_DAMAGE as error:
        raise DataError(
            f"{shown(path)} is a damaged fastols model ({error}). Save it again."
        ) from error
    raise DataError(
        f"{shown(path)} has format version {footer['version']}, from a newer fastols. Upgrade to load it."
    )


def _restore(table: pa.Table, footer: Mapping[str, Any]) -> Catalogue:
    spec = _restore_spec(footer)
    categories = {name: unpack_values(text) for name, text in footer["categories"].items()}
    keys, groups = _restore_keys(table, spec, categories)
    # Version 1 stored periods as their ordinals, which sort as their names do.
    fields = map(spec.schema.field, spec.by)
    keys = keys._replace(columns=list(map(settled_values, fields, keys.columns)))
    categories = {
        name: settled_values(spec.schema.field(name), own) for name, own in categories.items()
    }
    spec = replace(spec, schema=settled_schema(spec.schema))
    designs = [_restore_models(spec, stored) for stored in footer["designs"]]
    numbers, n_formulas = table.column("formula").to_numpy(), len(footer["formulas"])
    if not n_formulas or ((numbers < 0) | (numbers >= n_formulas)).any():
        raise ValueError("a model has no formula")
    by_formula = np.split(stable_order(numbers), np.bincount(numbers, None, n_formulas).cumsum())
    parts = []
    for stored, rows in zip(footer["formulas"], by_formula, strict=False):
        model = designs[stored["design"]][stored["text"]]
        own = table if len(rows) == table.num_rows else table.take(rows)
        parts.append(_restore_part(own, model, stored, groups[rows], spec.threads))
    batches = footer["batches"] and [Batch(*batch) for batch in footer["batches"]]
    spec = spec.of_formulas([part.model.formula for part in parts])
    narrowed_by = frozenset(footer["narrowed_by"])
    return Catalogue(spec, keys, categories, parts, None, narrowed_by, merged_batches=batches)


def _restore_spec(footer: Mapping[str, Any]) -> Spec:
    """The spec, less its formulas."""
    schema, columns = unpack(footer["schema"]).schema, tuple(footer["columns"])
    if footer["container"] not in ("arrow", "pandas", "polars"):
        raise ValueError(f"unknown table type {footer['container']!r}")
    return Spec(
        formulas=(),
        estimator=Estimator.restored(footer["estimator"]),
        covariance=Covariance.restored(footer["covariance"]),
        by=footer["by"],
        subset=footer["subset"] and Names(columns).bind(parse(footer["subset"])),
        columns=columns,
        roles=tuple(footer["roles"]),
        wanted=Wanted(schema.names, footer["keys"], footer["labels"]),
        schema=schema,
        threads=default_threads(),
        progress=None,
        tables=footer["container"] if footer.get("tables") else None,
        **{name: footer[name] for name in _PLAIN_OPTIONS},
    )


def _restore_keys(
    table: pa.Table, spec: Spec, categories: Mapping[str, pa.Array]
) -> tuple[Keys, np.ndarray]:
    columns = [
        canonical(contiguous(table.column(f"key_{k}"))).cast(
            plain_type(spec.schema.field(name).type)
        )
        for k, name in enumerate(spec.by)
    ]
    return sorted_groups(columns, table.num_rows, list(map(categories.get, spec.by)))


def _restore_models(spec: Spec, stored: Mapping[str, Any]) -> dict[str, Model]:
    kinds = {field.name: kind_of_type(field.type) for field in spec.schema}
    kinds |= dict.fromkeys(stored["singles"], "single")
    if spec.subset is not None:
        require_condition(spec.subset, kinds)
    formulas = [read_formula(text, spec.columns, spec.roles) for text in stored["formulas"]]
    factors = dict.fromkeys(one for formula in formulas for one in find_factors(formula, kinds))
    levels = {
        factor: tuple(unpack_values(text).to_pylist())
        for factor, text in zip(factors, stored["levels"], strict=True)
    }
    models = build_models(formulas, kinds, levels, spec.weights)
    return {model.formula.text: model for model in models}


def _shapes(model: Model) -> dict[str, Sequence[int]]:
    """The shapes that a formula implies. Kernels do not check bounds, so a file has no say in them."""
    p, states = len(model.coefficients), Triangles.empty(0, Loader(model.design).shape)
    sizes = {"p": [p], "p + 1": [p + 1], "p × p": [p, p]}
    shapes: dict[str, Sequence[int]] = {
        name: sizes[size] for size, names in _SHAPES.items() for name in names
    }
    shapes |= {f"states.{name}": array.shape[1:] for name, array in states.arrays().items()}
    return shapes | {"learnt": [sum(map(n_parameters, model.design.learnt))]}


def _restore_part(
    table: pa.Table, model: Model, stored: Mapping[str, Any], groups: np.ndarray, threads: int
) -> Fitted:
    shapes, values = _shapes(model), dict[str, Any]()
    for name, (dtype, shape) in stored["arrays"].items():
        owner, _, key = name.partition(".")
        if owner != "extras":
            dtype, shape = _TYPES.get(name, "float64"), shapes.get(name, shapes.get(owner, ()))
        array = from_lists(table.column(name), shape).astype(dtype, copy=False)
        values[owner] = values.get(owner, {}) | {key: array} if key else array
    status, variant = values["status"], values["variant"]
    n_variants = max(table.num_rows, _MOST_COPIES * model.design.n_variants)
    if ((status < 0) | (status >= len(STATUSES)) | (variant < 0) | (variant >= n_variants)).any():
        raise ValueError("a status or a variant is out of range")
    edges = np.cumsum(list(map(n_parameters, model.design.learnt)), dtype=np.int64)
    learnt = np.split(values["learnt"], edges, axis=1)
    values["learnt"] = dict(zip(model.design.learnt, learnt, strict=False))
    values["states"] = Triangles.of_arrays(values["states"])
    values["shared"] = {name: unpack_values(text) for name, text in stored["shared"].items()}
    if model.formula.effects:
        tables = list(map(unpack, stored["effects"]))
        values["effects"] = restored_effects(tables, model, table.num_rows)
    return Fitted(model=model, threads=threads, group=groups, **values)

"""Merge fits of the same formulas into the fit of all their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import Request, fit_formulas
from fastols.formula.design import Design, Levels, Model, build_models
from fastols.formula.expressions import Kind
from fastols.groups.keys import Keys
from fastols.io.arrays import is_text, plain_type
from fastols.io.matching import Matched
from fastols.io.scans import Source
from fastols.io.sources import open_source
from fastols.kernels.state import State
from fastols.results.catalogue import Call, Catalogue
from fastols.results.prediction import cast_key
from fastols.rows.levels import in_order, with_baseline
from fastols.rows.loader import Loader
from fastols.states.merge import Reduced, merge_reduced


def check_mergeable(catalogue: Catalogue) -> None:
    groups = np.flatnonzero(np.bincount(catalogue.parts[0].group))
    for part in catalogue.parts:
        whole = np.array_equal(part.group, groups.repeat(part.model.design.n_variants))
        reasons = {
            "has robust errors, which depend on every row's residual": part.sandwich is not None,
            "learnt center(), scale() or poly() from its rows": bool(part.model.design.learnt),
            "comes from a search, which more rows could change": part.selected,
            "was narrowed to some of a group's models": not whole,
        }
        for reason in filter(reasons.get, reasons):
            raise DataError(f"Cannot merge a fit that {reason}. Fit all the rows at once instead.")


def add_rows(catalogue: Catalogue, data: Any) -> Catalogue:
    """Fit more rows with the same formulas, options and baselines, and merge them in."""
    check_mergeable(catalogue)
    if catalogue.narrowed:
        raise DataError(
            "A group that filter() left out would come back with only the new rows. Add rows first."
        )
    call = catalogue.call
    source = Matched(open_source(data, call.wanted.columns), call.schema, call.by)
    reading = call.reading(source)
    reading.scan.categories |= catalogue.categories
    levels = {part.model.formula: part.model.design.levels for part in catalogue.parts}
    keys, parts = fit_formulas(
        Request(reading, call.weights, (), call.min_obs, levels), list(levels)
    )
    return merge_catalogues(
        [catalogue, Catalogue(call, keys, reading.scan.categories, parts, source)]
    )


def _describe(catalogue: Catalogue) -> dict[str, object]:
    call, formulas = catalogue.call, [part.model.formula for part in catalogue.parts]
    return {
        "formulas": [(one.response, one.terms, one.intercept, one.each) for one in formulas],
        "by": list(call.by),
        "weights": call.weights,
        "subset": call.subset,
        "min_obs": call.min_obs,
    }


def merge_catalogues(catalogues: Sequence[Catalogue]) -> Catalogue:
    first = catalogues[0]
    for catalogue in catalogues:
        check_mergeable(catalogue)
        for name, value in _describe(catalogue).items():
            if value != _describe(first)[name]:
                raise DataError(f"Cannot merge fits that differ in their {name}. Fit them alike.")
    filled = [catalogue for catalogue in catalogues if len(catalogue)] or [first]
    categories = _merged_categories(filled)
    models = [
        _merged_model(parts, categories, first.call.weights)
        for parts in zip(*(one.parts for one in filled), strict=True)
    ]
    schema = _merged_schema(filled)
    pieces = [
        Reduced(
            _keys(one, schema),
            [_restated(part, model.design) for part, model in zip(one.parts, models, strict=True)],
        )
        for one in filled
    ]
    call = replace(first.call, schema=schema)
    merged = merge_reduced(pieces, True, call.threads, list(map(categories.get, call.by)))
    paths = [path for catalogue in catalogues for path in catalogue.paths]
    return replace(solved(call, merged, models, categories), merged_paths=paths)


def solved(
    call: Call,
    reduced: Reduced,
    models: Sequence[Model],
    categories: Mapping[str, pa.Array],
    source: Source | None = None,
) -> Catalogue:
    """The catalogue of some factored states, whose keys are sorted."""
    keys, states = reduced
    with np.errstate(all="ignore"):
        parts = [
            Fitted.solve(model, state, call.min_obs, call.threads).numbered(keys.size)
            for model, state in zip(models, states, strict=True)
        ]
    return Catalogue(call, keys, categories, parts, source)


def _merged_categories(catalogues: Sequence[Catalogue]) -> dict[str, pa.Array]:
    """The first fit's order, then any further keys or categories."""
    merged = dict(catalogues[0].categories)
    for other in catalogues[1:]:
        keys = dict(zip(other.call.by, other.keys.columns, strict=True))
        for name, known in merged.items():
            further = (found[name] for found in (other.categories, keys) if name in found)
            alike = [cast_key(values, known.type, name)[0] for values in further]
            merged[name] = pc.unique(pa.concat_arrays([known, *alike])).drop_null()
    return merged


def _merged_schema(catalogues: Sequence[Catalogue]) -> pa.Schema:
    """The first fit's types, but wider for a key that they cannot hold."""
    schema = catalogues[0].call.schema
    for place, name in enumerate(catalogues[0].call.by):
        own = catalogues[0].keys.columns[place].type
        columns = [one.keys.columns[place] for one in catalogues]
        if not all(cast_key(column, own, name)[1].all() for column in columns):
            wide = _common_type([column.type for column in columns], name)
            schema = schema.set(schema.get_field_index(name), pa.field(name, wide))
    return schema


def _common_type(kinds: Sequence[pa.DataType], name: str) -> pa.DataType:
    if any(map(is_text, kinds)):
        return pa.string()
    try:
        schemas = [pa.schema({name: kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        listed = " and ".join(dict.fromkeys(map(str, kinds)))
        raise DataError(f"The keys {shorten(name)} are {listed}. Cast them alike.") from None


def _keys(catalogue: Catalogue, schema: pa.Schema) -> Keys:
    part = catalogue.parts[0]
    keys = catalogue.keys.take(part.group[:: part.model.design.n_variants])
    columns = []
    for name, column in zip(catalogue.call.by, keys.columns, strict=True):
        columns.append(cast_key(column, plain_type(schema.field(name).type), name)[0])
        if column.type != columns[-1].type and len(pc.unique(columns[-1])) < len(pc.unique(column)):
            raise DataError(
                f"The keys {shorten(name)} are {column.type} in one fit, and some would be equal "
                "in the other's type. Cast them alike."
            )
    return Keys(columns, keys.size)


def _merged_model(
    parts: Sequence[Fitted], categories: Mapping[str, pa.Array], weights: str | None
) -> Model:
    first = parts[0].model
    kinds: dict[str, Kind] = dict(first.kinds)
    for part in parts[1:]:
        for name in first.formula.columns:
            if {kinds[name], part.model.kinds[name]} == {"number", "single"}:
                kinds[name] = "single"
            elif kinds[name] != part.model.kinds[name]:
                raise DataError(
                    f"Cannot merge fits in which {shorten(name)} has different types. Cast it alike."
                )
    return build_models([first.formula], kinds, _merged_levels(parts, categories), weights)[0]


def _merged_levels(parts: Sequence[Fitted], categories: Mapping[str, pa.Array]) -> Levels:
    merged = {}
    for factor in parts[0].model.factors:
        own = [levels for part in parts if (levels := part.model.design.levels[factor])]
        if len(baselines := list(dict.fromkeys(levels[0] for levels in own))) > 1:
            raise DataError(
                f"Cannot merge fits whose baselines of {shorten(factor.label)} differ: "
                f"{shorten(baselines[0])} and {shorten(baselines[1])}. "
                "Use with_rows(), or give each fit factor(…, levels=[…])."
            )
        if factor.levels is not None or not own:
            merged[factor] = own[0] if own else ()
        else:
            order = categories.get(str(factor.expression.value))
            merged[factor] = with_baseline(
                in_order((level for levels in own for level in levels), order), baselines[0]
            )
    return merged


def _restated(part: Fitted, design: Design) -> State:
    """A state in the columns of another design. Those for a level that it never saw are zero."""
    own, state = part.model.design, part.state
    if own.position == design.position and own.levels == design.levels:
        return state
    restated = Loader(design).new_state(state.size)
    places = np.array([own.position.get(column, -1) for column in design.position])
    restated.counts[:] = state.counts
    restated.moments[:] = np.where(places < 0, 0.0, state.moments[:, :, places])
    restated.seen[:] = 0.0
    for factor, levels in design.levels.items():
        codes = [
            design.level_slices[factor].start + levels.index(level) for level in own.levels[factor]
        ]
        restated.seen[:, codes] = state.seen[:, own.level_slices[factor]]
    places = places[: len(design.columns)]
    root = np.where(
        places < 0, 0.0, np.nan_to_num(state.triangle[:, :, places], posinf=0, neginf=0)
    )
    restated.triangle[:] = np.linalg.qr(
        np.pad(root, ((0, 0), (0, max(0, len(places) - root.shape[1])), (0, 0))), mode="r"
    )
    return restated

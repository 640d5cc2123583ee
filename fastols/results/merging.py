"""Merge fits of the same formulas into the fit of all their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, compress
from operator import call
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.estimators.covariance import CLASSICAL
from fastols.estimators.decay import DECAYED, Faded, check_decay, estimate_faded
from fastols.estimators.family import Family, number_models
from fastols.estimators.fitted import Fitted
from fastols.estimators.passes import Addition, reduce_formulas
from fastols.estimators.spec import Spec
from fastols.formula.design import Design, Levels, Model, build_models
from fastols.formula.expressions import Kind
from fastols.formula.functions import why_not_learnt
from fastols.formula.terms import Formula
from fastols.groups.index import number_keys
from fastols.groups.keys import Keys
from fastols.io.known import KeyColumn, united_column
from fastols.io.matching import meaning_of, zone_of
from fastols.io.scans import Source
from fastols.results.batches import Batch, digest_of, is_new, share_rows
from fastols.results.catalogue import Catalogue
from fastols.rows.levels import in_order, with_baseline, with_levels_alike
from fastols.rows.loader import Loader
from fastols.states.merge import Reduced, merge
from fastols.states.states import Triangles

_DROPPED_INVALID = (
    "Some new rows have an infinity, an undefined transform or a negative weight. They were left "
    "out, and are counted in n_dropped."
)


class _Piece(NamedTuple):
    """What a merge takes of a fit, or of new rows: a model and its states for each formula."""

    spec: Spec
    keys: Keys
    categories: Mapping[str, pa.Array]
    models: Sequence[Model]
    states: Sequence[Triangles]
    faded: Sequence[Faded] | None = None  # Unless every row's factor is 1.


def _piece_of(catalogue: Catalogue, decay: float = 1.0) -> _Piece:
    """The states of a fit. Raises if they do not say all that there is to say of its rows."""
    catalogue.spec.require("merge")
    parts = catalogue.parts
    groups = np.flatnonzero(np.bincount(parts[0].group))
    states = []
    for part in parts:
        design = part.model.design
        copies = part.size // max(1, len(groups) * design.n_variants)
        for node in design.learnt:
            raise DataError(f"Cannot merge: {why_not_learnt(node, 'further rows would change it')}")
        if not np.array_equal(part.group, groups.repeat(copies * design.n_variants)):
            raise DataError(
                "Cannot merge a fit that was narrowed to some of a group's models. "
                "Fit all the rows at once instead."
            )
        # An estimator may have made several models of each state.
        first = np.arange(part.size) // design.n_variants % max(copies, 1) == 0
        states.append(part.states if copies < 2 else part.states.take(first))
    models = [part.model for part in parts]
    faded = [Faded.of(part, decay) for part in parts] if decay < 1 or parts[0].decayed else None
    keys = catalogue.keys.take(groups)
    return _Piece(catalogue.spec, keys, catalogue.categories, models, states, faded)


def add_rows(
    catalogue: Catalogue, rows: Any, name: str | None, decay: float
) -> tuple[Catalogue, list[str]]:
    """A fit with a batch of rows merged in, under the same baselines; and any notes for its warning."""
    spec, old = catalogue.spec, _piece_of(catalogue, check_decay(catalogue.spec, decay))
    if catalogue.narrowed_by:
        raise DataError(
            "A group that filter() left out would come back with only the new rows. Add rows first."
        )
    source = catalogue.matched(rows, spec.wanted.columns)
    new, dropped_invalid = _reduce_more(old, source)
    numbered = [(*number_models(new.keys.size, own.size), own) for own in new.states]
    batch = Batch(name, digest_of(new.keys, numbered))
    if not is_new(batch, catalogue.batches):
        return catalogue, []
    merged = replace(
        _merged([old, new]),
        merged_paths=[*catalogue.paths, *source.paths],
        merged_batches=[*catalogue.batches, batch],
    )
    return merged, [_DROPPED_INVALID] * dropped_invalid


def _reduce_more(old: _Piece, source: Source) -> tuple[_Piece, bool]:
    """The states of further rows, and whether any were left out as invalid."""
    spec, data = old.spec, old.spec.open(source)
    levels = {
        model.formula: {factor: model.design.levels[factor] for factor in model.factors}
        for model in old.models
    }
    addition = Addition(levels, met_invalid=np.zeros(1, np.bool_))
    families, _ = reduce_formulas(
        spec.of_formulas(list(levels)), data, spec.executor(), False, addition
    )
    found: dict[Formula, tuple[Model, Triangles]] = {}
    for family in families:
        if (overflowed := family.states.is_invalid).any():  # A product of finite values can.
            family.states.drop_rows(overflowed)
            addition.met_invalid[0] = True
        found |= {model.formula: (model, family.states) for model in family.models}
    models, states = zip(*map(found.__getitem__, levels), strict=True)
    piece = _Piece(spec, families[0].keys, data.scan.categories, models, states)
    return piece, bool(addition.met_invalid[0])


def _describe(spec: Spec) -> dict[str, object]:
    return {
        "formulas": [
            (one.response, one.terms, one.intercept, one.each, one.offsets) for one in spec.formulas
        ],
        "estimator": spec.estimator,
        "vcov": CLASSICAL if spec.covariance == DECAYED else spec.covariance,
        "by": list(spec.by),
        "weights": spec.weights,
        "subset": spec.subset,
        "min_obs": spec.min_obs,
    }


def merge_catalogues(catalogues: Sequence[Catalogue]) -> Catalogue:
    """The fit of all the rows of some fits."""
    pieces, first = list(map(_piece_of, catalogues)), _describe(catalogues[0].spec)
    for catalogue in catalogues:
        for name, value in _describe(catalogue.spec).items():
            if value != first[name]:
                raise DataError(f"Cannot merge fits that differ in their {name}. Fit them alike.")
    batches = [batch for catalogue in catalogues for batch in catalogue.batches]
    if len({batch.digest for batch in batches}) < len(batches):
        _refuse_shared_rows(catalogues, pieces)
    return replace(
        _merged(pieces),
        narrowed_by=frozenset().union(*(catalogue.narrowed_by for catalogue in catalogues)),
        merged_paths=[path for catalogue in catalogues for path in catalogue.paths],
        merged_batches=list(dict.fromkeys(batches)),
    )


def _refuse_shared_rows(catalogues: Sequence[Catalogue], pieces: Sequence[_Piece]) -> None:
    """Two fits may record one batch only if ``filter`` has left them no group in common."""
    pieces = _alike(pieces)
    for a, b in combinations(range(len(pieces)), 2):
        if share_rows(catalogues[a].batches, catalogues[b].batches):
            keys = [pieces[a].keys, pieces[b].keys]
            if number_keys(keys)[0].size < keys[0].size + keys[1].size:
                raise DataError(
                    f"Fits {a} and {b} of the list hold the same batch of rows, which would count "
                    "twice. Combine fits of different rows."
                )


def _merged(pieces: Sequence[_Piece]) -> Catalogue:
    first, decayed = pieces[0].spec, any(piece.faded for piece in pieces)
    pieces = [piece for piece in pieces if piece.keys.size] or pieces[:1]
    _require_same_meanings(pieces)
    pieces = _alike(pieces)
    categories, schema = pieces[0].categories, pieces[0].spec.schema
    models = [
        _merged_model(
            [piece.models[k] for piece in pieces],
            [piece.states[k] for piece in pieces],
            categories,
            first.weights,
        )
        for k in range(len(first.formulas))
    ]
    designs = [model.design for model in models]
    spec = replace(first, formulas=[model.formula for model in models], schema=schema)
    spec = replace(spec, covariance=DECAYED) if decayed else spec

    def restated(piece: _Piece) -> Reduced[Triangles]:
        ways = [partial(_restated, one, to) for one, to in zip(piece.models, designs, strict=True)]
        if not decayed:
            return Reduced(piece.keys, list(map(call, ways, piece.states)))
        faded = piece.faded or map(Faded.fresh, piece.states)
        return Reduced(piece.keys, [*chain(*map(Faded.restated, faded, ways))])

    merged = merge(map(restated, pieces), spec.threads, lambda: list(map(categories.get, spec.by)))
    return estimated(spec, merged, models, categories)


def estimated(
    spec: Spec,
    reduced: Reduced[Triangles],
    models: Sequence[Model],
    categories: Mapping[str, pa.Array],
    source: Source | None = None,
) -> Catalogue:
    """The catalogue of some merged states, whose keys are sorted."""
    executor = spec.executor()

    def estimate(model: Model, states: Triangles) -> Fitted:
        return spec.estimator.estimate(spec, Family(reduced.keys, [model], states), model, executor)

    with np.errstate(all="ignore"):
        if spec.covariance == DECAYED:
            parts = estimate_faded(estimate, models, reduced.states)
        else:
            parts = list(map(estimate, models, reduced.states))
        return Catalogue(spec, reduced.keys, categories, spec.covariance.across(parts), source)


def _alike(pieces: Sequence[_Piece]) -> list[_Piece]:
    """The pieces with one schema and list of categories, and equal keys and levels spelt alike."""
    first, categories = pieces[0].spec, {}
    schema = first.schema
    keys = [dict(zip(first.by, piece.keys.columns, strict=True)) for piece in pieces]
    for name in dict.fromkeys([*first.by, *pieces[0].categories]):
        columns = [
            KeyColumn(piece.spec.schema.field(name), own.get(name), piece.categories.get(name))
            for piece, own in zip(pieces, keys, strict=True)
        ]
        field, alike, order = united_column(columns)
        schema = schema.set(schema.get_field_index(name), field)
        for own, column in zip(keys, alike, strict=False):
            own[name] = column
        if order is not None:
            categories[name] = order
    by_formula = map(with_levels_alike, zip(*(piece.models for piece in pieces), strict=True))
    spec = replace(first, schema=schema)
    return [
        _Piece(spec, Keys(list(own.values()), piece.keys.size), categories, models, *piece[4:])
        for piece, own, models in zip(pieces, keys, zip(*by_formula, strict=True), strict=True)
    ]


def _computed_columns(models: Sequence[Model]) -> list[str]:
    """The columns of one formula, less any that is only ever a factor, and so may have any type."""
    formula = models[0].formula
    factors = {one for one in models[0].factors if all(one in model.factors for model in models)}
    others = [one for one in (formula.response, *formula.variables) if one not in factors]
    by_value = {one.expression.label for one in factors if one.expression.kind == "name"}
    by_value -= {name for one in others for name in one.expression.columns()}
    return [name for name in formula.columns if name not in by_value]


def _require_same_meanings(pieces: Sequence[_Piece]) -> None:
    """States hold bare numbers, so refuse those that count days in one fit and units in another."""
    schemas = [piece.spec.schema for piece in pieces]
    if all(schema.equals(schemas[0], check_metadata=True) for schema in schemas):
        return
    for models in zip(*(piece.models for piece in pieces), strict=True):
        formula = models[0].formula
        nodes = [one.expression for one in (formula.response, *formula.variables)]
        nodes += chain(*formula.each.values())
        transformed = {name for node in nodes if node.kind != "name" for name in node.columns()}
        for name in _computed_columns(models):
            fields = [one.field(name) for one in schemas if one.get_field_index(name) >= 0]
            if len(held := _meanings(fields, name in transformed)) > 1:
                raise DataError(
                    f"Cannot merge fits in which {shorten(name)} holds {held[0]} in one and "
                    f"{held[1]} in another. Cast it alike."
                )


def _meanings(fields: Sequence[pa.Field], transformed: bool) -> list[str]:
    """The different things that one column holds in several fits.

    Times with zones are instants, unless ``transformed``. One with no zone was read as in UTC.
    """
    fields = [field for field in fields if not pa.types.is_null(field.type)]
    if len(held := list(dict.fromkeys(map(meaning_of, fields)))) > 1:
        return held
    if all(zones := list(map(zone_of, fields))) and not transformed:
        return held
    named = {zone or "UTC": f"times in {zone or 'no zone'}" for zone in zones}
    return list(named.values())


def _merged_model(
    models: Sequence[Model],
    states: Sequence[Triangles],
    categories: Mapping[str, pa.Array],
    weights: str | None,
) -> Model:
    first = models[0]
    kinds: dict[str, Kind] = dict(first.kinds)
    computed = _computed_columns(models)
    for model in models[1:]:
        for name in computed:
            if {kinds[name], model.kinds[name]} == {"number", "single"}:
                kinds[name] = "single"
            elif kinds[name] != model.kinds[name]:
                raise DataError(
                    f"Cannot merge fits in which {shorten(name)} has different types. Cast it alike."
                )
    levels = _merged_levels(models, states, categories)
    return build_models([first.formula], kinds, levels, weights)[0]


def _merged_levels(
    models: Sequence[Model], states: Sequence[Triangles], categories: Mapping[str, pa.Array]
) -> Levels:
    merged = {}
    for factor in models[0].factors:
        own = [levels for model in models if (levels := model.design.levels[factor])]
        if factor.coding == "sum" and len(set(own)) > 1:
            raise DataError(
                f"Cannot merge rows with other levels of {shorten(factor.label)}, as each of its "
                "columns depends on them all. Give it levels=[…] from the start."
            )
        if len(baselines := list(dict.fromkeys(levels[0] for levels in own))) > 1:
            raise DataError(
                f"Cannot merge fits whose baselines of {shorten(factor.label)} differ: "
                f"{shorten(baselines[0])} and {shorten(baselines[1])}. "
                "Use with_rows(), or give each fit factor(…, levels=[…])."
            )
        if factor.levels is not None or not own:
            merged[factor] = own[0] if own else ()
        else:
            used = (
                compress(
                    model.design.levels[factor],
                    some.seen[:, model.design.level_slices[factor]].sum(axis=0),
                )
                for model, some in zip(models, states, strict=True)
            )
            ordered = in_order(chain(own[0], *used), factor.expression, categories, models[0].kinds)
            merged[factor] = with_baseline(ordered, baselines[0])
    return merged


def _restated(model: Model, design: Design, states: Triangles) -> Triangles:
    """A model's states in the columns of another design. Those for a level that it never saw are zero."""
    own = model.design
    if own.position == design.position and own.levels == design.levels:
        return states
    listed = [(factor, level) for factor, levels in own.levels.items() for level in levels]
    place = {pair: code for code, pair in enumerate(listed)}
    levels = [place.get((one, level), -1) for one, some in design.levels.items() for level in some]
    columns = [own.position.get(column, -1) for column in design.position]
    return states.rearranged(Loader(design).shape, np.array(columns), np.array(levels, np.int64))

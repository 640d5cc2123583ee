"""Put together the fits of different groups, which is no merge: no model changes."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fastols.estimators.absorbed.effects import BY_MODEL, Effects
from fastols.estimators.absorbed.levels import Levels
from fastols.estimators.fitted import Fitted
from fastols.estimators.spec import Spec
from fastols.formula.design import Model
from fastols.groups.index import number_keys
from fastols.groups.keys import Keys
from fastols.groups.runs import stable_order
from fastols.kernels.compiler import Floats, Ints
from fastols.results.catalogue import Catalogue
from fastols.states.states import Triangles


def joined(spec: Spec, catalogues: Sequence[Catalogue]) -> Catalogue:
    """All the models of some catalogues that were fitted under a spec's ``models``."""
    catalogues = [one for one in catalogues if len(one)] or catalogues[:1]
    keys, places = number_keys([one.keys for one in catalogues], [None] * len(spec.by))
    by_formula = zip(*(one.parts for one in catalogues), strict=True)
    parts = [_joined(*pair, places) for pair in zip(spec.models, by_formula, strict=True)]
    with np.errstate(all="ignore"):  # This replaces what each partition drew from its own models.
        return Catalogue(replace(spec, models=()), keys, {}, spec.covariance.across(parts), None)


def _joined(model: Model, parts: Sequence[Fitted], places: Sequence[Ints]) -> Fitted:
    """One formula's models, sorted by group. ``places`` renumbers each part's groups."""
    counted = dict.fromkeys(name for part in parts for name in part.counts)
    parts = [
        replace(part, group=own[part.group], counts={name: _count(part, name) for name in counted})
        for part, own in zip(parts, places, strict=True)
    ]
    sizes = [part.size for part in parts]
    names = (one.name for one in fields(Fitted) if one.name not in ("model", "threads", "effects"))
    values = {name: _end_to_end([getattr(part, name) for part in parts], sizes) for name in names}
    if effects := [part.effects for part in parts if part.effects]:
        values["effects"] = _joined_effects(effects, places)
    whole = replace(parts[0], model=model, **values)
    return whole.take(stable_order(whole.group))


def _count(part: Fitted, name: str) -> Floats:
    """One of ``counts``. Where it overrides a property, a part that has no need to may lack it."""
    return part.counts[name] if name in part.counts else getattr(part, name)


def _joined_effects(many: Sequence[Effects], places: Sequence[Ints]) -> Effects:
    """Each effect's levels from all the parts, end to end. No two parts share a connected part's label."""
    many = [replace(one, group=own[one.group]) for one, own in zip(many, places, strict=True)]
    firsts = np.cumsum([0, *(one.table.shape[1] for one in many)], dtype=np.int32)
    levels, tables, labels = [], [], []
    for k, like in enumerate(many[0].levels):
        keys = Keys.concatenate([one.levels[k].keys for one in many])
        groups = [own[one.levels[k].groups] for one, own in zip(many, places, strict=True)]
        levels.append(Levels(like.names, keys, np.concatenate(groups, dtype=np.int32)))
        for one, first in zip(many, firsts, strict=False):
            tables.append(one.table[:, one.spans[k]])
            labels.append(one.parts[:, :, one.spans[k]] + first)
    by_model = {name: np.concatenate([getattr(one, name) for one in many]) for name in BY_MODEL}
    table = np.ascontiguousarray(np.concatenate(tables, axis=1))
    return Effects(levels, table, np.concatenate(labels, axis=2), **by_model)


def _end_to_end(values: Sequence[Any], sizes: Sequence[int]) -> Any:
    """One field of some parts. A mask or a lift that only some of them have is 0 in the others."""
    like = next((value for value in values if value is not None), None)
    if like is None:
        return None
    if isinstance(like, Triangles):
        return Triangles.of_arrays(_end_to_end([one.arrays() for one in values], sizes))
    if isinstance(like, Mapping):
        return {key: _end_to_end([one[key] for one in values], sizes) for key in like}
    arrays = [
        np.zeros((size, *like.shape[1:]), like.dtype) if value is None else value
        for value, size in zip(values, sizes, strict=True)
    ]
    return np.concatenate(arrays)

"""Absorbed effects as a table for users, and as tables in a saved model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError
from fastols.estimators.absorbed.effects import BY_MODEL, Effects
from fastols.estimators.absorbed.levels import Levels
from fastols.estimators.fitted import Fitted
from fastols.formula.design import Model
from fastols.groups.keys import Keys
from fastols.groups.runs import stable_order
from fastols.io.arrays import canonical, contiguous, from_numpy
from fastols.io.tables import Labels
from fastols.kernels.compiler import Flags, Floats, Ints
from fastols.kernels.effects.sweep import COUNT, FIRST_COLUMN, table_stride
from fastols.results.catalogue import Catalogue, Entries
from fastols.results.packing import as_lists, from_lists
from fastols.rows.loader import Loader


def effects_table(catalogue: Catalogue) -> pa.Table:
    """A row for each model and level that has rows in it."""
    if not any(part.effects for part in catalogue.parts):
        raise DataError("This fit has no absorbed effects. Write them after a bar: y ~ x | firm.")
    return catalogue.table(lambda part: _entries(part, catalogue.categories))


def _entries(fitted: Fitted, categories: Mapping[str, pa.Array]) -> Entries:
    effects, names = fitted.effects, [":".join(one) for one in fitted.model.formula.effects]
    models, levels, estimates = [np.arange(0)], [np.arange(0)], [np.empty(0)]
    texts, firsts, nobs = [pa.nulls(0, pa.large_string())], [], [np.empty(0)]
    if effects is not None:
        orders = [_sorted_levels(own, categories) for own in effects.levels]
        firsts = [span.start for span in effects.spans]
        order = np.concatenate([first + own for first, own in zip(firsts, orders, strict=True)])
        texts += map(_texts, effects.levels)
        groups = np.concatenate([own.groups for own in effects.levels])
        for sheet in np.unique(effects.sheet[fitted.has_estimates]).tolist():
            own = np.flatnonzero((effects.sheet == sheet) & fitted.has_estimates)
            of_group = np.full(max(groups.max(), effects.group.max()) + 1, -1)
            of_group[effects.group[own]] = own
            counts = effects.table[sheet, :, COUNT]
            owners = np.where(counts > 0, of_group[groups], -1)
            levels.append(present := order[owners[order] >= 0])
            models.append(owners[present])
            estimates.append(_estimates(fitted, effects, sheet, owners, orders)[present])
            nobs.append(counts[present])
    model, level = np.concatenate(models), np.concatenate(levels)
    estimate, count = np.concatenate(estimates), np.concatenate(nobs)
    if fitted.size > 1:
        rows = stable_order(model)
        level, estimate, count = level[rows], estimate[rows], count[rows]
    columns = {
        "effect": Labels(np.searchsorted(firsts, level, "right") - 1, names),
        "level": pa.concat_arrays(texts).take(from_numpy(level)).cast(pa.string()),
        "estimate": estimate,
        "nobs": count.astype(np.int64),
    }
    return Entries(columns, sizes=np.bincount(model, minlength=fitted.size))


def _sorted_levels(levels: Levels, categories: Mapping[str, pa.Array]) -> Ints:
    order = levels.keys.sort_order(list(map(categories.get, levels.names)))
    return np.arange(levels.keys.size) if order is None else order


def _texts(levels: Levels) -> pa.Array:
    """Each level as text. A combination's parts are joined by colons."""
    parts = list(map(_text, levels.keys.columns))
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*parts, pa.scalar(":", pa.large_string()))


def _text(values: pa.Array) -> pa.Array:
    try:
        text = values.cast(pa.large_string())
    except pa.ArrowException:  # Bytes that are not text.
        return pa.array([own and own.hex() for own in values.to_pylist()], pa.large_string())
    return pc.ascii_capitalize(text) if pa.types.is_boolean(values.type) else text


def _estimates(
    fitted: Fitted, effects: Effects, sheet: int, owners: Ints, orders: Sequence[Ints]
) -> Floats:
    """Each level's effect: its entry for the response, less the slopes times those for their columns.

    Adding a constant to one effect's levels in a connected part, and taking it off another's, changes
    no fitted value. That makes a later effect's first level there 0.
    """
    columns, spans = np.array(fitted.model.positions), effects.spans
    loadings = np.column_stack([-np.nan_to_num(fitted.estimate), np.ones(fitted.size)])
    found = np.zeros(len(owners))
    for column, loading in zip(columns.tolist(), loadings.T, strict=True):
        found += effects.table[sheet, :, FIRST_COLUMN + column] * loading[owners]
    for b in range(len(spans) - 1, 0, -1):
        partners = effects.n_parts[:, b].argmax(axis=1)  # The earlier effect with the most parts.
        for a in range(b):
            moved = (owners >= 0) & (partners[owners] == a)
            parts_a, parts_b = effects.parts[sheet, b, spans[a]], effects.parts[sheet, a, spans[b]]
            backwards = orders[b][moved[spans[b]][orders[b]]][::-1]
            offsets = np.zeros(max(parts_a.max(), parts_b.max()) + 1)
            offsets[parts_b[backwards]] = found[spans[b]][backwards]  # The last one written stays.
            found[spans[a]] += offsets[parts_a]
            found[spans[b]] -= offsets[parts_b]
    found[spans[0]] += np.einsum("mj,mj->m", effects.shift[:, columns], loadings)[owners[spans[0]]]
    return found


def stored_effects(effects: Effects) -> list[pa.Table]:
    """A table of the models, and one for each effect. What ``filter`` has left out is not in them."""
    groups, group = np.unique(effects.group, return_inverse=True)
    sheets, sheet = np.unique(effects.sheet, return_inverse=True)
    by_model = {name: getattr(effects, name) for name in BY_MODEL}
    by_model |= {"group": group, "sheet": sheet}
    tables = [pa.table({name: as_lists(values) for name, values in by_model.items()})]
    is_model: Flags = np.zeros((len(groups), len(sheets)), np.bool_)
    is_model[group, sheet] = True
    for levels, span in zip(effects.levels, effects.spans, strict=True):
        kept = np.flatnonzero(np.isin(levels.groups, groups))
        owners, rows = np.searchsorted(groups, levels.groups[kept]), span.start + kept
        entries = effects.table[sheets, rows[:, None], : FIRST_COLUMN + effects.shift.shape[1]]
        entries[~is_model[owners]] = np.nan
        filled = (entries[:, :, COUNT] > 0).any(axis=1)
        keys = levels.keys.take(kept[filled])
        columns = {f"key_{k}": column for k, column in enumerate(keys.columns)}
        columns |= {"group": as_lists(owners[filled]), "entries": as_lists(entries[filled])}
        if len(effects.levels) > 1:
            columns["parts"] = as_lists(effects.parts[sheets, :, rows[filled, None]])
        tables.append(pa.table(columns))
    return tables


def restored_effects(tables: Sequence[pa.Table], model: Model, n_models: int) -> Effects:
    """The reverse of ``stored_effects``. Every shape follows from the formula, or is checked."""
    of_models, *of_effects = tables
    names, (n_columns, _, width) = model.formula.effects, Loader(model.design).shape
    k, shapes = len(names), dict[str, Any](group=(), sheet=(), shift=[width])
    shapes |= {"low": [n_columns], "high": [n_columns], "n_parts": [k, k], "digest": ()}
    arrays: dict[str, Any] = {name: from_lists(of_models[name], shapes[name]) for name in BY_MODEL}
    arrays |= {name: _below(arrays[name], n_models) for name in ("group", "sheet")}
    arrays |= {name: _below(arrays[name], 2**63) for name in ("n_parts", "digest")}
    if of_models.num_rows != n_models:
        raise ValueError("its effects are of other models")
    n_sheets, levels = arrays["sheet"].max(initial=0) + 1, []
    for own, table in zip(names, of_effects, strict=True):
        keys = [canonical(contiguous(table[f"key_{j}"])) for j in range(len(own))]
        groups = _below(from_lists(table["group"], ()), n_models).astype(np.int32)
        levels.append(Levels(own, Keys(keys, table.num_rows), groups))

    def by_sheet(name: str, size: int) -> Floats:
        each = [from_lists(table[name], (n_sheets, size)) for table in of_effects]
        return np.concatenate(each).transpose(1, 0, 2)

    entries = by_sheet("entries", FIRST_COLUMN + width)
    table = np.zeros((*entries.shape[:2], table_stride(width)))
    table[:, :, : entries.shape[2]] = entries
    parts = by_sheet("parts", k) if k > 1 else np.empty((n_sheets, 0, 1))
    return Effects(
        levels, table, _below(parts, 2**31).astype(np.int32).transpose(0, 2, 1), **arrays
    )


def _below(values: Floats, limit: float) -> Ints:
    if not ((values >= 0) & (values < limit)).all():
        raise ValueError("a number among its effects is out of range")
    return values.astype(np.int64)

"""Pool the models of a catalogue, and tabulate their pools."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, shorten
from fastols.estimators.covariance import CLASSICAL
from fastols.estimators.fitted import Fitted
from fastols.estimators.ols import Ols
from fastols.estimators.pooling.estimator import Pooled
from fastols.estimators.pooling.hierarchy import WILD
from fastols.estimators.robust import Sandwich
from fastols.formula.design import Model
from fastols.formula.functions import function_of
from fastols.formula.names import Names
from fastols.formula.syntax import Node
from fastols.formula.terms import EACH_PREDICTOR
from fastols.groups.index import sorted_groups
from fastols.groups.keys import Keys
from fastols.io.tables import Labels, Whole
from fastols.kernels.compiler import Ints
from fastols.results.catalogue import Catalogue, Entries
from fastols.results.model_tables import check_terms
from fastols.rows.doubles import doubles

MAX_POOLED = 8


def shrink(
    catalogue: Catalogue, terms: tuple[str, ...] | None, within: Sequence[str]
) -> tuple[Catalogue, list[str]]:
    """The pooled models, and any notes for their warning."""
    _check_fit(catalogue)
    models = [part.model for part in catalogue.parts]
    check_terms(terms or (), models)
    estimator = Pooled(terms, _pool_keys(catalogue.spec.by, within))
    for model in models:
        _check_columns(model, estimator.columns_of(model))
    _, pool_of_group = _number_pools(catalogue, estimator.within)
    parts = [estimator.pool(part, pool_of_group) for part in catalogue.parts]
    spec = replace(catalogue.spec, estimator=estimator, covariance=CLASSICAL)
    return replace(catalogue, spec=spec, parts=parts), _notes(parts)


def _check_fit(catalogue: Catalogue) -> None:
    spec = catalogue.spec
    if isinstance(spec.estimator, Pooled):
        raise DataError("This fit is pooled already. Shrink the fit that it was made from.")
    if not isinstance(spec.estimator, Ols):
        raise DataError(
            "shrink() needs plain least squares: selected, penalised and bounded estimates have "
            "been drawn toward zero or a bound already. Fit with ols()."
        )
    if isinstance(spec.covariance, Sandwich):
        raise DataError(
            "shrink() weighs each group by its classical errors, so it cannot keep robust ones. "
            "Fit without vcov=."
        )
    if not spec.by:
        raise DataError("shrink() pools groups, and this fit has none. Fit with by=.")
    if not len(catalogue):
        raise DataError("This Fit has no models to pool.")


def _pool_keys(by: Sequence[str], within: Sequence[str]) -> tuple[str, ...]:
    names = Names(by)
    for name in within:
        if not isinstance(name, str) or name not in names:
            listed = ", ".join(map(shorten, by))
            raise DataError(f"within takes some of the by columns, {listed}; not {shorten(name)}.")
    found = tuple(dict.fromkeys(map(names.find, within)))
    if len(found) == len(by):
        raise DataError(
            "With all the by columns in within, each group is a pool of its own. Leave one out."
        )
    return found


def _check_columns(model: Model, columns: list[int]) -> None:
    """Refuse too few or too many coefficients, or any that is not the same thing in every group."""
    if not 0 < len(columns) <= MAX_POOLED:
        raise DataError(
            f"shrink() pools at least one coefficient and at most {MAX_POOLED}, and that makes "
            f"{len(columns)} in {shorten(model.formula.text)}. Name those to pool in terms."
        )
    each = model.design.each
    learnt = {one for one in model.design.learnt if not function_of(one).only_shifts}
    for coefficient in (model.coefficients[place] for place in columns):
        inputs = (part.input for part in coefficient.column)
        nodes = [one if isinstance(one, Node) else one.expression for one in inputs]
        nodes += each.get("predictor", ()) if EACH_PREDICTOR.expression in nodes else ()
        nodes += each.get("response", [model.formula.response.expression])
        if learnt and any(part in learnt for node in nodes for part in node.walk()):
            raise DataError(
                f"The meaning of {shorten(coefficient.name)} differs by group, as a transform is "
                "learnt from each one's rows. Pool other terms, or use one that is the same for all, "
                "such as raw powers or given knots."
            )


def _number_pools(catalogue: Catalogue, within: Sequence[str]) -> tuple[Keys, Ints]:
    """The pools' keys, sorted, and each group's place among them."""
    columns = [catalogue.keys.columns[catalogue.spec.by.index(name)] for name in within]
    return sorted_groups(columns, catalogue.keys.size, list(map(catalogue.categories.get, within)))


def _notes(parts: Sequence[Fitted]) -> list[str]:
    reasons = {
        "wild": f"are over {WILD:g} standard deviations from their pool, and keep their own estimates.",
        "unpooled": "are not pooled, and keep their own estimates. Each pooled coefficient needs two "
        "more groups than pools that can estimate it, and some must have a residual variance: pool "
        "fewer terms, or use larger pools.",
    }
    total = sum(part.size for part in parts)
    counts = {name: sum(part.extras[name].sum() for part in parts) for name in reasons}
    return [f"{n:,} of {total:,} models {reasons[name]}" for name, n in counts.items() if n]


def pools(catalogue: Catalogue) -> pa.Table:
    """A row for each pool that any model is in, and each pooled coefficient."""
    estimator = catalogue.spec.estimator
    if not isinstance(estimator, Pooled):
        raise DataError("Only a pooled fit has pools. Call shrink() first.")
    keys, pool_of_group = _number_pools(catalogue, estimator.within)

    def one_of_each(part: Fitted) -> Fitted:
        """A model of each pool, numbered as if the pools were the groups."""
        models = np.unique(part.extras["pool"], return_index=True)[1]
        groups = pool_of_group[part.group[models]]
        order = np.argsort(groups, kind="stable")
        return replace(part.take(models[order]), group=groups[order])

    def entries(part: Fitted) -> Entries:
        columns, pool = estimator.columns_of(part.model), part.extras["pool"]
        terms = Labels(np.tile(np.array(columns, np.int32), part.size), part.model.names)
        found = {
            name: doubles(part.shared[f"pool_{name}"]).reshape(-1, len(columns))[pool]
            * np.take(part.model.units, columns)
            for name in ("mean", "mean_std_error", "sd")
        }
        counts = doubles(part.shared["pool_n_models"])[pool].repeat(len(columns))
        return Entries({"term": terms, **found, "n_models": Whole(counts)}, len(columns))

    spec, parts = replace(catalogue.spec, by=estimator.within), map(one_of_each, catalogue.parts)
    return replace(catalogue, spec=spec, keys=keys, parts=list(parts)).table(entries)

"""The options that the fitting functions share: check them, and open the data that they name."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from itertools import chain
from numbers import Real
from typing import Any, get_args

import pyarrow as pa

from fastols.errors import DataError, FormulaError, check_choice, check_count, shorten
from fastols.estimators.absorbed.refusals import refuse_effects
from fastols.estimators.covariance import CLASSICAL, Covariance
from fastols.estimators.estimator import Estimator
from fastols.estimators.spec import Spec
from fastols.formula.expressions import NUMERIC, require_condition, require_number
from fastols.formula.functions import learnt_calls, why_not_learnt
from fastols.formula.names import Names
from fastols.formula.syntax import Node, parse, quote
from fastols.formula.terms import read_formula
from fastols.formula.weights import names_in_weights, read_weights
from fastols.io.arrays import plain_type
from fastols.io.scans import Source, Wanted
from fastols.io.sources import open_source
from fastols.io.stacks import unstacked
from fastols.io.tables import Container
from fastols.machine import default_threads
from fastols.results.keyed import as_list
from fastols.rows.data import Data
from fastols.rows.levels import least_numeric

By = str | Sequence[str] | None


class Part(Source):
    """Some groups of a larger table, whose factors must be coded as in all of it."""

    @abstractmethod
    def coded(self, spec: Spec, data: Data) -> Spec:
        """A call's spec, with the ``models`` of the whole table."""


def make_formula(y: str | Sequence[str], x: str | Sequence[str]) -> str:
    """Build a formula from column names, quoting as needed. Several responses become ``each``."""
    responses, predictors = ([quote(str(name)) for name in as_list(names)] for names in (y, x))
    if not responses:
        raise FormulaError("A formula needs a response.")
    left = responses[0] if len(responses) == 1 else f"each({', '.join(responses)})"
    return f"{left} ~ {' + '.join(predictors) or 1}"


def check_level(level: Any) -> None:
    """Refuse a coverage that is not a probability."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise DataError(f"level must lie between 0 and 1, as 0.95 does, not {shorten(level)}.")


def check_keys(schema: pa.Schema, names: Sequence[str]) -> None:
    """Refuse columns that cannot be sorted."""
    for field in map(schema.field, names):
        if pa.types.is_nested(plain_type(field.type)) or pa.types.is_interval(field.type):
            raise DataError(
                f"Cannot sort by {shorten(field.name)}, of type {field.type}. Cast it to text."
            )


def formula_texts(formula: Any) -> list[str]:
    """The distinct formulas of an argument that is one, or a list of them."""
    texts = list(formula) if isinstance(formula, list | tuple) else [formula]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError(
            f"A formula is text, such as 'y ~ x + z', and comes first; not {shorten(formula)}."
        )
    return list(dict.fromkeys(texts))


@lru_cache(maxsize=64)
def _names_in(text: str) -> list[str]:
    return list(dict.fromkeys(parse(text).columns()))


def subset_columns(subset: str | None) -> list[str]:
    """The names in a condition."""
    if not isinstance(subset, str | None):
        raise FormulaError(
            f'subset is a condition as text, such as "x > 0", not {shorten(subset)}.'
        )
    return _names_in(subset) if subset else []


def check_tables(tables: Container | None) -> None:
    """Refuse a type of table that is unknown, or whose library is not installed."""
    check_choice("tables", tables, (None, *get_args(Container)))
    if tables not in (None, "arrow") and find_spec(str(tables)) is None:
        raise DataError(f"tables={tables!r} needs {tables}. Install it, or leave the option out.")


def prepare(
    formula: Any,
    rows: Any,
    by: By,
    weights: str | None,
    subset: str | None,
    min_obs: int | None,
    threads: int | None,
    progress: bool | None,
    estimator: Estimator,
    covariance: Covariance = CLASSICAL,
    *,
    tables: Container | None = None,
) -> tuple[Spec, Data]:
    """A call's arguments as a spec, and its rows as opened data."""
    texts = formula_texts(formula)
    check_tables(tables)
    given = (*as_list(by), *names_in_weights(weights), *estimator.columns, *covariance.columns)
    mentioned = [name for text in texts for name in _names_in(text)] + subset_columns(subset)
    mentioned += [name for name in given if isinstance(name, str)]
    source = rows if isinstance(rows, Source) else open_source(rows, mentioned)

    names = Names(source.names)
    estimator, covariance = estimator.bound(names), covariance.bound(names)
    keys, required = names.find_all(by), [*estimator.columns, *covariance.columns]
    weight = None if weights is None else read_weights(weights, source.names)
    weighing = weight.columns() if weight else []  # Those of an expression stay in '.'.
    roles = (*keys, *(weighing if weight and weight.kind == "name" else ()), *required)
    weights = weight.value if weight and weight.kind == "name" else weights
    unlisted = (*roles, *source.unlisted)
    formulas = [read_formula(text, source.names, unlisted) for text in texts]
    condition = read_subset(subset, names)

    used = [*chain.from_iterable(one.columns for one in formulas)]
    used += [name for name in weighing if name not in roles]
    tested = condition.columns() if condition else []
    columns = list(dict.fromkeys([*roles, *used, *tested]))
    # In a text file, a key that a formula also uses must be read as that needs.
    labels = [*required, *(name for one in formulas for name in one.labels)]
    wanted = Wanted(columns, {key for key in keys if key not in used}, labels)
    apart = [*roles, *weighing, *tested, *(name for one in formulas for name in one.fixed_columns)]
    data = Data.open(source, replace(wanted, apart=apart), keys, condition)
    spec = Spec(
        formulas=formulas,
        listed=not isinstance(formula, str),
        estimator=estimator,
        covariance=covariance,
        by=keys,
        weights=weights,
        subset=condition,
        min_obs=0 if min_obs is None else check_count("min_obs", min_obs, least=0),
        columns=source.names,
        roles=unlisted,
        wanted=wanted,
        schema=unstacked(data.scan.schema.remove_metadata(), data.stacks),
        container=tables or source.container,
        threads=default_threads() if threads is None else check_count("threads", threads),
        progress=progress,
        tables=tables,
    )
    if not estimator.absorbs:
        refuse_effects(formulas)
    spec.require(covariance.label)
    _check_types(spec, data)
    return source.coded(spec, data) if isinstance(source, Part) else spec, data


def read_subset(subset: str | None, names: Names) -> Node | None:
    """A condition, with its names matched to a table's columns."""
    condition = None if subset is None else names.bind(parse(subset))
    for call in learnt_calls([condition] if condition else []):
        raise FormulaError(why_not_learnt(call, "subset chooses those"))
    return condition


def _check_types(spec: Spec, data: Data) -> None:
    absorbed = (name for formula in spec.formulas for name in formula.effect_columns)
    check_keys(spec.schema, [*spec.by, *spec.required, *absorbed])
    if spec.subset is not None:
        require_condition(spec.subset, data.kinds)
    responses = (formula.response.expression for formula in spec.formulas)
    weights = [] if spec.weights is None else [read_weights(spec.weights, data.kinds)]
    for node in (*responses, *weights):
        if node.kind == "name":
            require_numeric_column(data, node.value)
        elif node.kind != "each":
            require_number(node, data.kinds)


def require_numeric_column(data: Data, name: str) -> None:
    """Refuse a column that is not numbers, showing a value at fault if one is near the top."""
    if data.kinds[name] in (*NUMERIC, "logical"):
        return
    kind, example = data.scan.schema.field(name).type, ""
    if data.kinds[name] == "text" and data.source.rereadable:
        top = next(iter(data.scan.blocks(2**18)), None)
        values = [] if top is None else list(map(str, top.column(name).drop_null().to_pylist()))
        example = f" It holds {shorten(least_numeric(values))}." if values else ""
    raise DataError(
        f"The column {shorten(name)} must be numeric, but is {kind}.{example} Cast it to a number, "
        "without units. For a CSV file, name what is missing in fastols.Csv(path, nulls=)."
    )


def refuse_each(spec: Spec, function: str) -> None:
    """Raise if a formula has each(…), which a function does not take."""
    if any(formula.each for formula in spec.formulas):
        raise FormulaError(f"{function}() takes formulas without each(…). Call it once for each.")

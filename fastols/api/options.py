"""The options that the fitting functions share: check them, and open the data that they name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import pyarrow as pa

from fastols.errors import DataError, FormulaError, shorten
from fastols.estimators.ols import Request
from fastols.formula.expressions import NUMERIC, require_condition
from fastols.formula.names import Names
from fastols.formula.syntax import parse, quote
from fastols.formula.terms import Formula, read_formula
from fastols.io.arrays import plain_type
from fastols.io.scans import Source, Wanted
from fastols.io.sources import open_source
from fastols.kernels.threads import default_threads
from fastols.results.catalogue import Call, listed
from fastols.rows.data import Reading
from fastols.rows.levels import least_numeric
from fastols.rows.progress import Progress

By = str | Sequence[str] | None


@dataclass(frozen=True)
class Cluster:
    """Errors that allow any correlation among the rows that share a value of ``column``."""

    column: str


@dataclass(frozen=True)
class NeweyWest:
    """Errors that allow correlation up to ``lags`` rows apart, in input order or by ``order_by``."""

    lags: int
    order_by: str | None = None

    def __post_init__(self) -> None:
        check_count("lags", self.lags, least=0)


def make_formula(y: str | Sequence[str], x: str | Sequence[str]) -> str:
    """Build a formula from column names, quoting as needed. Several responses become ``each``."""
    responses, predictors = ([quote(str(name)) for name in listed(names)] for names in (y, x))
    if not responses:
        raise FormulaError("A formula needs a response.")
    left = responses[0] if len(responses) == 1 else f"each({', '.join(responses)})"
    return f"{left} ~ {' + '.join(predictors) or 1}"


def check_count(option: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise DataError(f"{option} must be a whole number, {least} or more, not {shorten(value)}.")
    return int(value)


def check_level(level: Any) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise DataError(f"level must lie between 0 and 1, as 0.95 does, not {shorten(level)}.")


def check_keys(schema: pa.Schema, names: Sequence[str]) -> None:
    for field in map(schema.field, names):
        if pa.types.is_nested(plain_type(field.type)) or pa.types.is_interval(field.type):
            raise DataError(
                f"Cannot sort by {shorten(field.name)}, of type {field.type}. Cast it to text."
            )


class Prepared(NamedTuple):
    formulas: list[Formula]
    request: Request
    call: Call
    extra: list[str]  # The table's names for the further roles.


def formula_texts(formula: Any) -> list[str]:
    texts = list(formula) if isinstance(formula, list | tuple) else [formula]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError(
            f"A formula is text, such as 'y ~ x + z', and comes first; not {shorten(formula)}."
        )
    return texts


@lru_cache(maxsize=64)
def _names_in(text: str) -> list[str]:
    return list(dict.fromkeys(parse(text).columns()))


def prepare(
    formula: Any,
    data: Any,
    by: By,
    weights: str | None,
    subset: str | None,
    min_obs: int | None,
    threads: int | None,
    progress: bool | None,
    extra: Sequence[str] = (),
) -> Prepared:
    """``extra`` names the columns with a further role, such as clusters or an order."""
    texts = formula_texts(formula)
    if subset is not None and not isinstance(subset, str):
        raise FormulaError(
            f'subset is a condition as text, such as "x > 0", not {shorten(subset)}.'
        )
    mentioned = [name for text in (*texts, *filter(None, [subset])) for name in _names_in(text)]
    mentioned += [name for name in (*listed(by), weights, *extra) if isinstance(name, str)]
    source = data if isinstance(data, Source) else open_source(data, mentioned)

    names = Names(source.names)
    keys, extra = names.find_all(by), list(map(names.find, extra))
    weights = None if weights is None else names.find(weights)
    roles = (*keys, *([] if weights is None else [weights]), *extra)
    formulas = [read_formula(text, source.names, roles) for text in texts]
    condition = None if subset is None else names.bind(parse(subset))
    if condition is not None and any(node.calls("center", "scale") for node in condition.walk()):
        raise FormulaError("subset cannot use center() or scale(), which are learnt from its rows.")

    used = [name for one in formulas for name in one.columns]
    columns = list(dict.fromkeys([*roles, *used, *(condition.columns() if condition else ())]))
    # In a text file, a key that a formula also uses must be read as that needs.
    wanted = Wanted(
        columns, set(keys) - set(used), [*extra, *(name for one in formulas for name in one.labels)]
    )
    threads = default_threads() if threads is None else check_count("threads", threads)
    reading = Reading(source, wanted, keys, condition, threads, Progress(progress))
    _check_types(reading, formulas, weights, [*keys, *extra])

    min_obs = 0 if min_obs is None else check_count("min_obs", min_obs, least=0)
    call = Call(
        columns=source.names,
        roles=roles,
        schema=reading.scan.schema.remove_metadata(),
        wanted=wanted,
        by=keys,
        weights=weights,
        subset=condition,
        min_obs=min_obs,
        vcov="classical",
        container=source.container,
        threads=threads,
        progress=progress,
        listed=not isinstance(formula, str),
    )
    return Prepared(formulas, Request(reading, weights, extra, min_obs), call, extra)


def _check_types(
    reading: Reading, formulas: Sequence[Formula], weights: str | None, keys: Sequence[str]
) -> None:
    check_keys(reading.scan.schema, keys)
    if reading.subset is not None:
        require_condition(reading.subset, reading.kinds)
    responses = [
        one.response.expression for one in formulas if one.response.expression.kind == "name"
    ]
    for name in (*(str(node.value) for node in responses), *([] if weights is None else [weights])):
        require_numeric_column(reading, name)


def require_numeric_column(reading: Reading, name: str) -> None:
    """Refuse a column that is not numbers, showing a value at fault if one is near the top."""
    if reading.kinds[name] in (*NUMERIC, "logical"):
        return
    kind, example = reading.scan.schema.field(name).type, ""
    if reading.kinds[name] == "text" and reading.source.rereadable:
        top = next(iter(reading.scan.blocks(2**18)), None)
        values = (
            []
            if top is None
            else [str(value) for value in top.column(name).to_pylist() if value is not None]
        )
        example = f" It holds {shorten(least_numeric(values))}." if values else ""
    raise DataError(
        f"The column {shorten(name)} must be numeric, but is {kind}.{example} Cast it to a number, "
        "without decimal commas, thousands separators or units."
    )

"""The columns of each table that has a row for a model, or for a model and term."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.errors import DataError, shorten, suggest
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import STATUSES
from fastols.formula.design import Model, level_label
from fastols.formula.hypotheses import read_hypotheses
from fastols.formula.terms import term_source
from fastols.groups.runs import stable_order
from fastols.inference import anova as sums
from fastols.inference import curves, diagnosis, wald
from fastols.inference.coefficients import STATISTICS, Statistic, coefficient_statistics, covariance
from fastols.inference.goodness import fit_statistics
from fastols.inference.multiplicity import Adjustment, adjust_p_values
from fastols.io.arrays import buffer_of, contiguous, from_numpy
from fastols.io.tables import Column, Labels, Whole, to_arrow
from fastols.kernels.compiler import Floats
from fastols.results.catalogue import Catalogue, Entries
from fastols.rows.doubles import doubles

# A column of diagnose() is flagged above or below these.
FLAGGED_ABOVE = {"max_vif": 5.0, "max_leverage": np.nextafter(1.0, 0.0), "max_cooks_d": 1.0}
FLAGGED_BELOW = {"jarque_bera_p": 0.01, "breusch_pagan_p": 0.01, "reset_p": 0.01}


def cycled(names: Sequence[str], n_models: int) -> Labels:
    """The same labels for each model. A name that repeats is listed once."""
    place = {name: code for code, name in enumerate(dict.fromkeys(names))}
    codes = np.empty((n_models, len(names)), np.int32)
    codes[:] = [place[name] for name in names]
    return Labels(codes, list(place))


def named(
    names: Sequence[str], arrays: Iterable[Column], taken: Sequence[str]
) -> dict[str, Column]:
    """A column for each coefficient, with an underscore for one that is named like another column."""
    columns: dict[str, Column] = {}
    for name, values in zip(names, arrays, strict=True):
        while name in taken or name in columns:
            name += "_"
        columns[name] = values
    return columns


def coef(fitted: Fitted, value: Statistic, prefix: str) -> Entries:
    """A column for each coefficient, holding one statistic."""
    values = coefficient_statistics(fitted, [value], 0.95)[value]
    columns = named([prefix + name for name in fitted.model.names], values.T, ["status"])
    return Entries({**columns, "status": Labels(fitted.status, STATUSES)})


def check_terms(terms: Sequence[str], models: Sequence[Model]) -> None:
    """Refuse a name that is no coefficient or term of any of the models."""
    known = [
        name for model in models for name in (*model.names, *(term.label for term in model.terms))
    ]
    for name in terms:
        if name not in known:
            raise DataError(f"There is no coefficient {shorten(name)}. {suggest(str(name), known)}")


def tidy(fitted: Fitted, level: float, terms: Sequence[str] | None) -> Entries:
    """A row for each coefficient, or for those of some terms."""
    picked: Any = slice(None)
    if terms is not None:
        listed = enumerate(fitted.model.coefficients)
        picked = [k for k, one in listed if one.name in terms or one.term.label in terms]
    names = np.array(fitted.model.names, object)[picked].tolist()
    columns = {
        "term": cycled(names, fitted.size),
        **coefficient_statistics(fitted, STATISTICS, level, picked),
        **{name: values[:, picked] for name, values in fitted.by_coefficient.items()},
        "status": Labels(fitted.status.repeat(len(names)), STATUSES),
    }
    return Entries(columns, len(names), fitted.included[:, picked] if fitted.selected else None)


def with_adjusted(table: pa.Table, method: Adjustment, n_models: int) -> pa.Table:
    """Add ``p_adjusted`` to a table of the coefficients or the terms of some models.

    A coefficient that is in every one of several models is a family of tests, and so is the
    intercept. All the others are one family.
    """
    p, adjusted = doubles(contiguous(table.column("p_value"))), np.empty(table.num_rows)
    terms = contiguous(table.column("term"))
    codes, names = buffer_of(terms.indices, np.int32), terms.dictionary.to_pylist()
    own = np.bincount(codes, minlength=len(names)) == (n_models if n_models > 1 else -1)
    own |= np.array([name == "Intercept" for name in names], bool)
    families = np.where(own, np.arange(len(names)) + 1, 0)[codes]
    for rows in np.split(stable_order(families), np.unique(np.bincount(families).cumsum())):
        adjusted[rows] = adjust_p_values(p[rows], method)
    return _beside_p_value(table, adjusted)


def with_one_family(table: pa.Table, method: Adjustment) -> pa.Table:
    """Add ``p_adjusted`` to a table whose rows are all one family of tests."""
    p = doubles(contiguous(table.column("p_value")))
    return _beside_p_value(table, adjust_p_values(p, method))


def _beside_p_value(table: pa.Table, adjusted: Floats) -> pa.Table:
    names = ["p_adjusted_" if name == "p_adjusted" else name for name in table.column_names]
    table = table if names == table.column_names else table.rename_columns(names)
    return table.add_column(names.index("p_value") + 1, "p_adjusted", to_arrow(adjusted))


def glance(fitted: Fitted) -> Entries:
    """The status, counts and statistics of fit."""
    columns = {
        **({"formula": chosen_formulas(fitted)} if fitted.selected else {}),
        "status": Labels(fitted.status, STATUSES),
        "nobs": fitted.nobs.astype(np.int64),
        "n_dropped": fitted.states.n_dropped.astype(np.int64),
        "df_model": Whole(fitted.df_model),
        "df_resid": Whole(fitted.df_resid),
        **fit_statistics(fitted),
        **{name: Whole(values) for name, values in fitted.counts.items()},
        **fitted.statistics,
    }
    return Entries(columns)


def _joined(pieces: Sequence[pa.Array], size: int) -> pa.Array:
    """Concatenate text across columns, in which null stands for nothing."""
    filled = [piece.cast(pa.string()).fill_null("") for piece in pieces]
    return pc.binary_join_element_wise(pa.repeat("", size), *filled, "")


def _text_where(condition: np.ndarray, text: Any) -> pa.Array:
    return pc.if_else(from_numpy(condition), text, pa.scalar(None, pa.string()))


def chosen_formulas(fitted: Fitted) -> pa.Array:
    """The formula that a search chose for each model."""
    formula = fitted.model.formula
    chosen = sums.included_terms(fitted).T
    pieces = [
        _text_where(own, " + " + term_source(term))
        for term, own in zip(formula.terms, chosen, strict=True)
    ]
    pieces += [_text_where(fitted.has_estimates, " + " + one.source) for one in formula.offsets]
    right = _joined(pieces, fitted.size)
    if formula.intercept:
        right = pc.if_else(pc.equal(right, ""), "1", pc.utf8_slice_codeunits(right, 3))
    left = f"{formula.response.source} ~ {'' if formula.intercept else '0'}"
    texts = pc.binary_join_element_wise(left, right, "")
    return _text_where(fitted.has_estimates, texts).dictionary_encode()


def cov(fitted: Fitted) -> Entries:
    """The covariance matrix, with a row for each coefficient."""
    names = fitted.model.names
    columns = named(
        names, covariance(fitted).reshape(fitted.size * len(names), len(names)).T, ["term"]
    )
    return Entries(
        {"term": cycled(names, fitted.size), **columns},
        len(names),
        fitted.included if fitted.selected else None,
    )


def _by_term(
    fitted: Fitted, labels: Sequence[str], columns: dict[str, Floats], of_terms: bool = True
) -> Entries:
    """Rows for the terms that each model has, and then for any further labels."""
    present = None
    if fitted.selected and of_terms:
        extra = len(labels) - len(fitted.model.terms)
        present = np.pad(sums.included_terms(fitted), ((0, 0), (0, extra)), constant_values=True)
    return Entries(
        {"term": cycled(labels, fitted.size), **columns, "df": Whole(columns["df"])},
        len(labels),
        present,
    )


def anova(fitted: Fitted, kind: sums.AnovaType) -> Entries:
    """A row for each source of variation."""
    return _by_term(fitted, *sums.anova(fitted, kind), of_terms=kind != "overall")


def vif(fitted: Fitted) -> Entries:
    """A row for each term."""
    return _by_term(
        fitted, [term.label for term in fitted.model.terms], sums.variance_inflation(fitted)
    )


def wald_test(fitted: Fitted, hypotheses: Sequence[str]) -> Entries:
    """The joint test of some hypotheses."""
    result = wald.wald_test(fitted, read_hypotheses(hypotheses, fitted.model))
    return Entries({**result, "df": Whole(result["df"])})


def diagnose(catalogue: Catalogue) -> pa.Table:
    """The table of ``diagnose``: whole, as it needs the rows and the keys."""
    rows = catalogue.data(), catalogue.spec.executor(), catalogue.keys
    return catalogue.table(lambda part: _flagged(part, diagnosis.diagnose(*rows, part)))


def _flagged(fitted: Fitted, found: dict[str, Floats]) -> Entries:
    raised = {name: found[name] < limit for name, limit in FLAGGED_BELOW.items()}
    raised |= {name: found[name] > limit for name, limit in FLAGGED_ABOVE.items()}
    codes = sum(flags * 2**bit for bit, flags in enumerate(raised.values()))
    texts = [
        ", ".join(name for bit, name in enumerate(raised) if code >> bit & 1)
        for code in range(2 ** len(raised))
    ]
    return Entries({**found, "flags": Labels(np.where(fitted.has_estimates, codes, -1), texts)})


def lines(fitted: Fitted, x: str) -> Entries:
    """The line in a predictor for each combination of levels."""
    found, factors = curves.lines(fitted, x), fitted.model.factors
    grid, columns = curves.level_grid(factors, fitted), dict[str, Column]()
    for factor, codes in zip(factors, grid.T, strict=True):
        name = factor.expression.label + "_" * (factor.expression.label in found)
        columns[name] = Labels(
            np.tile(codes, fitted.size), list(map(level_label, fitted.model.design.levels[factor]))
        )
    return Entries({**columns, **found}, len(grid))


def vertex(fitted: Fitted, x: str) -> Entries:
    """The turning point of a quadratic."""
    found = curves.vertex(fitted, x)
    curvature, in_range = found.pop("curvature"), found.pop("in_range")
    kind = Labels(np.where(np.isnan(curvature), -1, curvature < 0), ["min", "max"])
    return Entries({**found, "kind": kind, "in_range": Whole(in_range, "bool")})


def equation(fitted: Fitted, digits: int) -> Entries:
    """Each model as text; null where a coefficient that its predictions use is hidden."""
    model, estimates = fitted.model, fitted.reported(fitted.estimate)
    pieces = []
    for one, values in zip(model.coefficients, estimates.T, strict=True):
        number = pa.array(np.strings.mod(f"%.{digits}g", np.abs(values)), pa.string())
        sign = pc.if_else(from_numpy(values < 0), " - ", " + ")
        piece = pc.binary_join_element_wise(sign, number, f" {one.name}" if one.column else "", "")
        pieces.append(_text_where(~np.isnan(values), piece))
    pieces += [
        _text_where(fitted.has_estimates, " + " + one.label) for one in model.formula.offsets
    ]
    right = pc.replace_substring_regex(_joined(pieces, fitted.size), r"^ (?:\+|(-)) ", r"\1")
    left: Any = model.formula.response.label
    if "response" in model.formula.each:
        choices = model.design.choices("response", fitted.variant)
        left = to_arrow(Labels(choices, model.formula.each_labels["response"])).cast(pa.string())
    whole = fitted.kept.any(axis=1) & (np.isnan(estimates) != fitted.kept).all(axis=1)
    return Entries(
        {"equation": _text_where(whole, pc.binary_join_element_wise(left, right, " = "))}
    )

"""The sections of the report of one model."""

from collections.abc import Callable

import pyarrow as pa
from matplotlib.figure import Figure

from fastols.errors import DataError
from fastols.estimators.penalised import Penalised
from fastols.plots.diagnostics import plot_diagnostics
from fastols.plots.fit import plot_fit
from fastols.plots.models import LEVEL, OneModel
from fastols.plots.path import plot_path
from fastols.plots.vif import plot_vif
from fastols.report import wording
from fastols.report.page import Cells, Equation, Image, Meanings, Section, cell, cells, image
from fastols.report.sentences import explain
from fastols.results import model_tables

_GLANCE = {"nobs": "Rows", "n_dropped": "Dropped", "r_squared": "R²"}
_GLANCE |= {"adj_r_squared": "Adjusted R²", "sigma": "Residual SD", "f_value": "F"}
_GLANCE |= {"f_p_value": "p", "aic": "AIC", "bic": "BIC"}
_TIDY = {"term": "Term", "estimate": "Estimate", "std_error": "Std. error", "t_value": "t"}
_TIDY |= {"p_value": "p", "conf_low": f"{LEVEL:.0%} from", "conf_high": "to"}
_ANOVA = {"term": "Term", "df": "Df", "sum_sq": "Sum of squares", "mean_sq": "Mean square"}
_ANOVA |= {"f_value": "F", "p_value": "p"}
_MOST_SENTENCES = 100


def sections_of_one(model: OneModel) -> list[Section]:
    """The model, its coefficients and ANOVA, and whichever plots and checks it allows."""
    if not model.has_estimates:
        return [_overview(model)]
    spec, sections = model.catalogue.spec, [_overview(model), _coefficients(model), _anova(model)]
    if (checks := model.diagnose()) is not None:
        sections += [Section("Fit", [_picture(plot_fit, model, "The rows and the fit")])]
        sections += [_assumptions(model, checks)]
    else:
        sections += [Section("Assumptions", [spec.refusal("diagnose") or wording.NO_ROWS])]
    if isinstance(spec.estimator, Penalised):
        sections += [Section("Path", [_picture(plot_path, model, "The fit at each penalty")])]
    if not spec.refusal("vif") and len({one.term for one in model.coefficients if one.column}) > 1:
        vif = _picture(plot_vif, model, "The variance inflation factor of each term")
        sections += [Section("Collinearity", [vif])]
    return sections


def _picture(plot: Callable[[OneModel], Figure], model: OneModel, description: str) -> Image | str:
    """A picture, or why this model has none."""
    try:
        return image(plot(model), description)
    except DataError as error:
        return f"No picture. {error}"


def _overview(model: OneModel) -> Section:
    keys, content = model.keys, list[str | Cells | Equation]()
    if keys.num_columns:
        content.append(f"{', '.join(keys.column_names)}: {model.name(0)}")
    if equation := model.table(model_tables.equation, 4).column("equation")[0].as_py():
        content.append(Equation(equation))
    if model.status != "ok":
        content.append(f"The status is {model.status}. {wording.STATUS_MEANINGS[model.status]}")
    content.append(cells(model.table(model_tables.glance), _GLANCE))
    if not model.formula.intercept:
        content.append("With no intercept, R² and F measure from zero and not from the mean.")
    return Section("Model", content)


def _coefficients(model: OneModel) -> Section:
    tidy = model.tidy
    sentences = explain(model, tidy.slice(0, _MOST_SENTENCES).to_pylist())
    caution = "These describe associations in the data, which need not be causes."
    caution += f" The first {_MOST_SENTENCES} are explained." * (tidy.num_rows > _MOST_SENTENCES)
    return Section("Coefficients", [cells(tidy, _TIDY), Meanings(sentences), caution])


def _anova(model: OneModel) -> Section:
    if refusal := model.catalogue.spec.refusal("anova"):
        return Section("ANOVA", [refusal])
    if model.fitted.meat is not None:
        tested = {name: title for name, title in _ANOVA.items() if not name.endswith("_sq")}
        table = cells(model.table(model_tables.anova, 2), tested)
        return Section(
            "ANOVA", ["Wald tests of each term, after those that do not contain it.", table]
        )
    table = cells(model.table(model_tables.anova, 1), _ANOVA)
    return Section("ANOVA", ["Each term is tested after those above it.", table])


def _assumptions(model: OneModel, checks: pa.Table) -> Section:
    (found,) = checks.to_pylist()
    flags = found["flags"].split(", ")
    rows, advice = [["Assumption", "Check", "Value", "Result"]], []
    for name, (assumption, check, remedy) in wording.CHECKS.items():
        result = (
            "flagged" if name in flags else "no check" if found[name] is None else "not flagged"
        )
        rows.append([assumption, check, cell(name, found[name]), result])
        advice += [(assumption, remedy)] * (name in flags)
    picture = _picture(plot_diagnostics, model, "Six diagnostic plots of the residuals")
    verdict = Meanings(advice) if advice else "No assumption is flagged."
    return Section("Assumptions", [Cells(rows, (0, 1, 3)), verdict, picture])

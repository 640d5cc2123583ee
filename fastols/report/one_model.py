"""The sections of the report of one model."""

from fastols.estimators.penalised import Penalised
from fastols.inference.anova import plain_vif
from fastols.plots.diagnostics import plot_diagnostics
from fastols.plots.fit import plot_fit
from fastols.plots.models import LEVEL, OneModel
from fastols.plots.path import plot_path
from fastols.plots.vif import plot_bars
from fastols.report import wording
from fastols.report.page import Cells, Equation, Meanings, Section, cell, cells, image, picture_of
from fastols.report.printed import tests_line
from fastols.report.sentences import explain
from fastols.results import model_tables

_GLANCE = {"nobs": "Rows", "n_dropped": "Dropped", "r_squared": "R²"}
_GLANCE |= {"adj_r_squared": "Adjusted R²", "sigma": "Residual SD", "f_value": "F"}
_GLANCE |= {"f_p_value": "p", "aic": "AIC", "bic": "BIC", "effective_nobs": "Effective rows"}
_GLANCE |= {"within_r_squared": "Within R²", "penalty": "Penalty", "cv_rmse": "CV RMSE"}
_TIDY = {"term": "Term", "estimate": "Estimate", "std_error": "Std. error", "t_value": "t"}
_TIDY |= {"p_value": "p", "conf_low": f"{LEVEL:.0%} from", "conf_high": "to"}
_TIDY |= {"raw_estimate": "Raw estimate", "raw_std_error": "Its error", "shrinkage": "Shrinkage"}
_ANOVA = {"term": "Term", "df": "Df", "sum_sq": "Sum of squares", "mean_sq": "Mean square"}
_ANOVA |= {"f_value": "F", "p_value": "p"}
_MOST_SENTENCES, _LONGEST_EQUATION = 100, 240


def sections_of_one(model: OneModel) -> list[Section]:
    """The model, its coefficients and ANOVA, and whichever plots and checks it allows."""
    if not model.has_estimates:
        return [_overview(model)]
    spec, sections = model.catalogue.spec, [_overview(model), _coefficients(model)]
    if not spec.refusal("anova"):
        sections += [_anova(model)]
    if model.catalogue.has_rows:
        sections += [Section("Fit", [picture_of(plot_fit, model, "The rows and the fit")])]
    sections += [_assumptions(model)]
    if isinstance(spec.estimator, Penalised):
        sections += [Section("Path", [picture_of(plot_path, model, "The fit at each penalty")])]
    return sections if spec.refusal("vif") else sections + _collinearity(model)


def _collinearity(model: OneModel) -> list[Section]:
    """The factors of which ``diagnose`` takes the largest, so that the bars and its flag agree."""
    (terms, (vif,)), used = plain_vif(model.fitted), {one.term.label for one in model.coefficients}
    places = [place for place, term in enumerate(terms) if term in used]
    if len(places) < 2:
        return []
    note = "Interactions and higher powers are left out: they are collinear by design. "
    note *= len(places) < len(used) - model.formula.intercept
    figure = plot_bars(model.title, [terms[place] for place in places], vif[places], note)
    return [Section("Collinearity", [image(figure, "The variance inflation factor of each term")])]


def _overview(model: OneModel) -> Section:
    keys, content = model.keys, list[str | Cells | Equation]()
    if keys.num_columns:
        content.append(f"{', '.join(keys.column_names)}: {model.name(0)}")
    if not model.catalogue.spec.refusal("equation"):
        equation = model.table(model_tables.equation, 4).column("equation")[0].as_py()
        content += [Equation(_shortened(equation))] if equation else []
    if model.formula.effects:
        effects = ", ".join(map(":".join, model.formula.effects))
        content.append(
            f"Absorbed effects: {effects}. Each level has its own intercept, so the coefficients "
            "compare rows within a level."
        )
    if model.status != "ok":
        content.append(f"The status is {model.status}. {wording.STATUS_MEANINGS[model.status]}")
    content.append(cells(model.table(model_tables.glance), _GLANCE))
    if tests := tests_line(model.fitted):
        content.append(f"{tests}.")
    if not model.formula.intercept and not model.formula.effects:
        content.append("With no intercept, R² and F measure from zero and not from the mean.")
    return Section("Model", content)


def _shortened(equation: str) -> str:
    """An equation cut between two terms, if it is long. The table of coefficients has them all."""
    if len(equation) <= _LONGEST_EQUATION:
        return equation
    start = equation[:_LONGEST_EQUATION]
    return start[: max(start.rfind(" + "), start.rfind(" - "))] + " + …"


def _coefficients(model: OneModel) -> Section:
    tidy = model.tidy
    sentences = explain(model, tidy.slice(0, _MOST_SENTENCES).to_pylist())
    caution = "These describe associations in the data, which need not be causes."
    caution += f" The first {_MOST_SENTENCES} are explained." * (tidy.num_rows > _MOST_SENTENCES)
    return Section("Coefficients", [cells(tidy, _TIDY), Meanings(sentences), caution])


def _anova(model: OneModel) -> Section:
    if model.fitted.meat is not None:
        tested = {name: title for name, title in _ANOVA.items() if not name.endswith("_sq")}
        table = cells(model.table(model_tables.anova, 2), tested)
        return Section(
            "ANOVA", ["Wald tests of each term, after those that do not contain it.", table]
        )
    table = cells(model.table(model_tables.anova, 1), _ANOVA)
    return Section("ANOVA", ["Each term is tested after those above it.", table])


def _assumptions(model: OneModel) -> Section:
    if not model.catalogue.has_rows:
        return Section("Assumptions", [wording.NO_ROWS])
    picture = picture_of(plot_diagnostics, model, "Diagnostic plots of the residuals")
    if (checks := model.diagnose()) is None:
        return Section("Assumptions", [wording.NO_TESTS, picture])
    (found,) = checks.to_pylist()
    flags = found["flags"].split(", ")
    rows, advice = [["Assumption", "Check", "Value", "Result"]], []
    for name, (assumption, check, remedy) in wording.CHECKS.items():
        result = (
            "flagged" if name in flags else "no check" if found[name] is None else "not flagged"
        )
        rows.append([assumption, check, cell(name, found[name]), result])
        advice += [(assumption, remedy)] * (name in flags)
    rows.append(
        ["Independent rows", "Durbin-Watson", cell("", found["durbin_watson"]), "see below"]
    )
    verdict = Meanings(advice) if advice else "No assumption is flagged."
    return Section("Assumptions", [Cells(rows, (0, 1, 3)), verdict, wording.DURBIN_WATSON, picture])

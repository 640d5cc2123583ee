"""The sections of the report of one model."""

from collections.abc import Callable

from matplotlib.figure import Figure

from fastols.display.shapes import Cells, Equation, Image, Meanings, Section
from fastols.errors import DataError
from fastols.pictures import blocks
from fastols.pictures.curves import plot_fit
from fastols.pictures.diagnostics import plot_diagnostics, plot_vif
from fastols.pictures.sentences import explain
from fastols.pictures.subject import LEVEL, Subject, key_name, key_table
from fastols.results import model_tables

_GLANCE = {"nobs": "Rows", "n_dropped": "Dropped", "r_squared": "R²"}
_GLANCE |= {"adj_r_squared": "Adjusted R²", "sigma": "Residual SD", "f_value": "F"}
_GLANCE |= {"f_p_value": "p", "aic": "AIC", "bic": "BIC"}
_TIDY = {"term": "Term", "estimate": "Estimate", "std_error": "Std. error", "t_value": "t"}
_TIDY |= {"p_value": "p", "conf_low": f"{LEVEL:.0%} from", "conf_high": "to"}
_ANOVA = {"term": "Term", "df": "Df", "sum_sq": "Sum of squares", "mean_sq": "Mean square"}
_ANOVA |= {"f_value": "F", "p_value": "p"}
_MOST_SENTENCES = 100


def sections_of_one(subject: Subject) -> list[Section]:
    if not subject.fitted.has_estimates[0]:
        return [_overview(subject)]
    sections = [_overview(subject), _coefficients(subject), _anova(subject)]
    if subject.catalogue.has_rows:
        assumptions = _assumptions(subject)  # First, since it raises if the rows have changed.
        sections += [Section("Fit", [_picture(plot_fit, subject, "The rows and the fit")])]
        sections += [assumptions]
    else:
        sections += [Section("Assumptions", [blocks.NO_ROWS])]
    if len({one.term for one in subject.coefficients if one.column}) > 1:
        vif = _picture(plot_vif, subject, "The variance inflation factor of each term")
        sections += [Section("Collinearity", [vif])]
    return sections


def _picture(plot: Callable[[Subject], Figure], subject: Subject, description: str) -> Image | str:
    """A picture, or why this model has none."""
    try:
        return blocks.image(plot(subject), description)
    except DataError as error:
        return f"No picture. {error}"


def _overview(subject: Subject) -> Section:
    keys, content = key_table(subject.catalogue), list[str | Cells | Equation]()
    if keys.num_columns:
        content.append(f"{', '.join(keys.column_names)}: {key_name(keys, 0)}")
    if equation := subject.table(model_tables.equation, 4).column("equation")[0].as_py():
        content.append(Equation(equation))
    if subject.status != "ok":
        content.append(f"The status is {subject.status}. {blocks.STATUS_MEANINGS[subject.status]}")
    content.append(blocks.cells(subject.table(model_tables.glance), _GLANCE))
    if not subject.fitted.model.formula.intercept:
        content.append("With no intercept, R² and F measure from zero and not from the mean.")
    return Section("Model", content)


def _coefficients(subject: Subject) -> Section:
    tidy = subject.table(model_tables.tidy, LEVEL, None)
    sentences = explain(subject, tidy.slice(0, _MOST_SENTENCES).to_pylist())
    caution = "These describe associations in the data, which need not be causes."
    caution += f" The first {_MOST_SENTENCES} are explained." * (tidy.num_rows > _MOST_SENTENCES)
    return Section("Coefficients", [blocks.cells(tidy, _TIDY), Meanings(sentences), caution])


def _anova(subject: Subject) -> Section:
    if subject.catalogue.call.vcov != "classical":
        reason = "Sums of squares ignore robust errors, so there is no table. Use wald_test(term)."
        return Section("ANOVA", [reason])
    table = blocks.cells(subject.table(model_tables.anova, 1), _ANOVA)
    return Section("ANOVA", ["Each term is tested after those above it.", table])


def _assumptions(subject: Subject) -> Section:
    (found,) = model_tables.diagnose(subject.catalogue).to_pylist()
    flags = found["flags"].split(", ")
    rows, advice = [["Assumption", "Check", "Value", "Result"]], []
    for name, (assumption, check, remedy) in blocks.CHECKS.items():
        result = (
            "flagged" if name in flags else "no check" if found[name] is None else "not flagged"
        )
        rows.append([assumption, check, blocks.cell(name, found[name]), result])
        advice += [(assumption, remedy)] * (name in flags)
    picture = _picture(plot_diagnostics, subject, "Six diagnostic plots of the residuals")
    verdict = Meanings(advice) if advice else "No assumption is flagged."
    return Section("Assumptions", [Cells(rows, (0, 1, 3)), verdict, picture])

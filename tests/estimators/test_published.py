"""Reproduce the numbers that four public teaching documents print."""

import json
from decimal import Decimal

import pandas as pd
import pytest

import fastols
from tests.support import REFERENCE, needs_reference

pytestmark = needs_reference

PUBLISHED = REFERENCE / "published.json"
ENTRIES = json.loads(PUBLISHED.read_text("utf-8"))["entries"] if PUBLISHED.exists() else []
R_NAMES = {"t_value": "statistic", "f_value": "f_statistic", "df_resid": "df_residual"}
R_NAMES |= {"predicted": "fit", "lower": "lwr", "upper": "upr"}
R_NAMES |= {"test_df": "df", "test_sum_sq": "sum_sq"}


def prepared(name):
    data = pd.read_csv(REFERENCE / name)
    if name == "nba_salary_data.csv":
        data = data[(data.years_played >= 4) & data.position.notna()]
        return data.assign(salary_millions=data.salary_2025_2026 / 1e6)
    if name == "HollywoodMovies.csv":
        data = data[data.Genre.isin(["Drama", "Horror", "Action"])]
        return data.dropna(subset=["AudienceScore", "RottenTomatoes"])
    return data


def records(table):
    return table.rename(columns=R_NAMES).to_dict("records")


def r_term(name):
    return "(Intercept)" if name == "Intercept" else name.replace("[T.", "").replace("]", "")


def of_model(fit):
    (found,) = records(fit.glance())
    vif = {row["term"]: row["vif"] for row in records(fit.vif())}
    coefficients = {
        r_term(row["term"]): row | {"vif": vif.get(row["term"])} for row in records(fit.tidy())
    }
    quartiles = fit.augment().resid.quantile([0, 0.25, 0.5, 0.75, 1])
    return found | {
        "coefficients": coefficients,
        "deviance": found["rss"],
        "residual_quantiles": dict(
            zip(["Min", "1Q", "Median", "3Q", "Max"], quartiles, strict=True)
        ),
    }


def of_fit(entry, data):
    return of_model(fastols.ols(entry["formula"], data))


def of_grouped_fit(entry, data):
    fit = fastols.ols(entry["formula"], data, by=entry["by"])
    return {key: of_model(fit.filter({entry["by"]: key})) for key in entry["printed"]}


def of_prediction(entry, data):
    fit, new = fastols.ols(entry["formula"], data), pd.DataFrame(entry["newdata"])
    return records(fit.predict(new, entry.get("interval"), entry.get("level", 0.95)))


def of_anova(entry, data):
    rows = records(fastols.compare(entry["formula"], data))
    return [
        row | {"f_statistic": row["test_f_value"], "p_value": row["test_p_value"]} for row in rows
    ]


def of_correlation(entry, data):
    found = {name: {name: 1.0} for name in entry["printed"]}
    for row in records(fastols.corr(data, list(found))):
        found[row["x"]][row["y"]] = found[row["y"]][row["x"]] = row["r"]
    return found


def of_summary(entry, data):
    names = {"nobs": "N", "min": "Minimum", "q1": "Q1", "median": "Median", "q3": "Q3"}
    names |= {"max": "Maximum", "mean": "Mean", "sd": "SD"}
    table = fastols.describe(data, entry["variable"], by=entry["by"])
    table = table.assign(Range=table["max"] - table["min"]).rename(columns=names)
    return {row[entry["by"]]: row for row in records(table)}


REPRODUCE = {
    "fit": of_fit,
    "grouped_fit": of_grouped_fit,
    "prediction": of_prediction,
    "anova": of_anova,
    "correlation": of_correlation,
    "summary": of_summary,
}


def leaves(printed, found, path=()):
    """Each printed number, with its path and the value found there."""
    if isinstance(printed, str):
        yield list(path), printed, found
        return
    for key in printed if isinstance(printed, dict) else range(len(printed)):
        yield from leaves(printed[key], found[key], (*path, key))


def last_place(number, entry):
    """The unit of the last digit, allowing for the zeros that a source does not print."""
    note, unit = entry.get("note", ""), 10.0 ** number.as_tuple().exponent
    if "trailing zeros dropped" in note:
        return 0.01
    if "Rounded to three decimals" in note:
        return max(0.001, 10.0 ** (number.adjusted() - 2)) if number else 0.001
    return unit


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["id"])
def test_every_printed_number_is_reproduced(entry):
    found = REPRODUCE[entry["kind"]](entry, prepared(entry["data"]))
    exceptions = [one["path"] for one in entry.get("rounding_exceptions", [])]
    numbers = list(leaves(entry["printed"], found))
    assert numbers
    for path, printed, value in numbers:
        text = printed.replace(",", "").replace(" ", "")
        if text.startswith("<"):
            assert 0 <= value < float(text[1:]), path
        else:
            allowed = last_place(Decimal(text), entry) * (1 if path in exceptions else 0.5)
            assert abs(value - float(text)) <= allowed * (1 + 1e-9), (path, printed, value)

"""Digits of agreement with NIST's certified values. ``python -m tests.nist`` prints them."""

import json

import numpy as np
import pyarrow.csv
import statsmodels.formula.api as smf

import fastols
from tests.support import REFERENCE, values


def certified(kind, name=None):
    sets = json.loads((REFERENCE / "nist" / "certified.json").read_text())[kind]
    return sets if name is None else sets[name]


def read(entry):
    return pyarrow.csv.read_csv(REFERENCE / "nist" / entry["file"])


def digits(actual, expected):
    """The log relative error of the worst value, at most 15; absolute where the truth is 0."""
    expected = np.array(expected, float)
    error = np.abs(actual - expected) / np.where(expected == 0, 1, np.abs(expected))
    return -np.log10(max(np.nan_to_num(error, nan=1).max(), 1e-15))


def linear_digits(entry, data):
    tidy = fastols.ols(entry["formula"], data).tidy()
    estimates, errors = values(tidy, "estimate"), values(tidy, "std_error")
    return digits(estimates, entry["estimates"]), digits(errors, entry["std_errors"])


def anova_digits(entry, data):
    return digits(
        values(fastols.ols(entry["formula"], data).glance(), "f_value"), [entry["f_statistic"]]
    )


def _by_statsmodels(entry):
    formula = entry["formula"].replace("^", "**").replace("factor(", "C(")
    return smf.ols(formula, read(entry).to_pandas().astype(float)).fit()


if __name__ == "__main__":
    for name, entry in certified("linear").items():
        rival = _by_statsmodels(entry)
        theirs = digits(rival.params, entry["estimates"]), digits(rival.bse, entry["std_errors"])
        found = (
            *linear_digits(entry, read(entry)),
            *linear_digits(entry, read(entry).to_reader()),
            *theirs,
        )
        print(f"| {name} |", " | ".join(f"{max(one, 0):.1f}" for one in found), "|")
    for name, entry in certified("anova").items():
        theirs = digits(_by_statsmodels(entry).fvalue, [entry["f_statistic"]])
        print(f"| {name} | {anova_digits(entry, read(entry)):.1f} | {max(theirs, 0):.1f} |")

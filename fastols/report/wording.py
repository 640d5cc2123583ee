"""What the reports of one model and of many both say of statuses and checks."""

NO_ROWS = "Checks of the residuals need the rows, which this Fit cannot read again."
NO_TESTS = "This kind of fit has no tests of its assumptions."
DURBIN_WATSON = (
    "Durbin-Watson is near 2 if each residual is independent of the one before, and near 0 if it "
    "follows it. That matters only if the rows are in the order of time."
)
STATUS_MEANINGS = {
    "ok": "Everything is estimated.",
    "rank_deficient": "A column is constant, absent or a combination of earlier ones. "
    "It is left out, and the other coefficients take up any effect that it has.",
    "baseline_absent": "The rows lack a factor's baseline, so what is measured from it is unknown.",
    "perfect_fit": "The residuals are rounding noise, so there are no tests.",
    "saturated": "There are as many coefficients as rows, so there are no errors or tests.",
    "not_converged": "The solver did not reach its precision, so there are no estimates.",
    "too_few_rows": "There are too few usable rows for estimates.",
    "invalid_values": "A row holds an infinity, an undefined transform or a negative weight.",
}
# For each flag of diagnose(): the assumption, its check, and what to do.
CHECKS = {
    "reset_p": ("Linearity", "RESET p", "The residuals curve. Try a power or a transform."),
    "breusch_pagan_p": (
        "Constant variance",
        "Breusch-Pagan p",
        "The spread of the residuals varies, which misleads classical errors but not HC3.",
    ),
    "jarque_bera_p": (
        "Normal residuals",
        "Jarque-Bera p",
        "The residuals are not normal, which matters most for prediction intervals.",
    ),
    "max_vif": (
        "Distinct predictors",
        "Largest VIF",
        "Some predictors nearly repeat each other, so their separate coefficients are imprecise.",
    ),
    "max_cooks_d": (
        "No dominant row",
        "Largest Cook's distance",
        "One row moves the fit a long way. Check it, and fit again without it.",
    ),
}

"""Fits of every kind and status, which the plots and the report must cope with."""

import pickle

import numpy as np
import pyarrow as pa

import fastols
from fastols import ols

MARKUP = "_<b>$a^$ & $"  # Not valid as mathematics, a tag in HTML, and hidden from a legend.


def table(n=60):
    random = np.random.default_rng(1)
    x, z, g = random.uniform(1, 9, n), random.normal(size=n), np.arange(n) % 3
    y = 20 + 2 * x - z + 3 * g + random.normal(size=n)
    return pa.table(
        {
            "y": y,
            "x": x,
            "z": z,
            "g": np.array(["a", "b", "c"])[g],
            "h": np.arange(n) % 2 == 0,
            "w": np.where(np.arange(n) == 4, 0, random.uniform(0.5, 2, n)),
            "day": np.datetime64("2024-01-01") + np.arange(n),
            "time": np.datetime64("2024-01-01", "us") + np.arange(n) * np.timedelta64(1, "h"),
            "twice": 2 * x,
            "id": np.arange(n),
        }
    )


DATA = table()
# Those that have residuals, and so every picture.
ORDINARY = {
    "weights": lambda: ols("y ~ x * g", DATA, weights="w", subset="x > 2"),
    "robust": lambda: ols("y ~ x + z", DATA, vcov=fastols.Cluster("g")),
    "no intercept": lambda: ols("y ~ 0 + g + x", DATA),
    "factors": lambda: ols("y ~ g * h", DATA),
    "many levels": lambda: ols("y ~ x + factor(id %% 45)", DATA),
    "transforms": lambda: ols("log(y) ~ poly(x, 2) + scale(z) + I(x > 5)", DATA),
    "dates": lambda: ols("y ~ time + x", DATA),
    "text in arithmetic": lambda: ols("y ~ I(x * (g == 'a')) + ifelse(is.na(w), 0, z)", DATA),
    "parts of times": lambda: ols("y ~ month(day) + hour(time) + day", DATA),
    "offset": lambda: ols("y ~ x + offset(z)", DATA),
    "one effect": lambda: ols("y ~ x * h + z | g", DATA, weights="w"),
    "aliased": lambda: ols("y ~ x + twice", DATA),
    "leverage one": lambda: ols("y ~ x + I(id == 3)", DATA),
    "selected": lambda: fastols.select_terms("y ~ x + z + g + h + w", DATA),
    "each": lambda: ols("each(y, w) ~ each(log(x), z) + g", DATA).filter(
        response="y", predictor="log(x)"
    ),
    "listed": lambda: ols(["y ~ x", "y ~ z + g"], DATA).filter(formula="y ~ x"),
    "baseline absent": lambda: ols("y ~ x + g", DATA, by="h", subset="h | g != 'a'").filter(
        h=False
    ),
}
# With the kinds of plot that each refuses.
LIMITED = {
    "mean": (lambda: ols("y ~ 1", DATA), ["vif"]),
    "two effects": (lambda: ols("y ~ x | g + h", DATA), ["cooks"]),
    "effects alone": (lambda: ols("y ~ 1 | g", DATA), ["vif", "coef"]),
    "effects and a factor": (lambda: ols("y ~ h | g", DATA), []),
    "pooled": (lambda: ols("y ~ x", DATA, by="g").shrink("x").filter(g="a"), ["vif", "cooks"]),
    "lasso": (lambda: fastols.lasso("y ~ x + z + id", DATA), ["vif", "cooks", "leverage"]),
    "decayed": (
        lambda: ols("y ~ x + z", DATA[:30]).with_rows(DATA[30:], decay=0.5),
        ["diagnostics", "fit"],
    ),
    "perfect": (lambda: ols("twice ~ x", DATA), ["diagnostics"]),
    "saturated": (lambda: ols("y ~ x", DATA[:2]), ["diagnostics"]),
    "too few": (lambda: ols("y ~ x", DATA[:1]), ["diagnostics", "fit", "vif", "coef"]),
    "invalid": (lambda: ols("y ~ log(z)", DATA), ["diagnostics", "fit", "vif", "coef"]),
    "no models": (lambda: ols("y ~ x", DATA[:0], by="g"), ["diagnostics", "fit", "vif", "coef"]),
    "no rows": (lambda: pickle.loads(pickle.dumps(ols("y ~ x + z", DATA))), ["diagnostics", "fit"]),
    "read once": (lambda: ols("y ~ x", DATA.to_reader()), ["diagnostics", "fit"]),
    "all failed": (lambda: ols("y ~ x", DATA, by="id"), ["diagnostics", "fit", "vif", "coef"]),
}
MANY = {
    "some failed": lambda: ols("y ~ x + g", DATA, by="h", subset="h | id < 2"),
    "formulas": lambda: ols(["y ~ x", "y ~ z + g"], DATA, by="h"),
    "scan": lambda: ols("each(y, w) ~ each(x, z)", DATA, vcov="HC3"),
    "runners-up": lambda: fastols.select_terms("y ~ x + z + w", DATA, by="g", top=2),
    "all equal": lambda: ols("y ~ 1", {"y": np.ones(100), "k": np.arange(100) // 2}, by="k"),
    "pooled groups": lambda: ols("y ~ x", DATA, by=["h", "g"]).shrink("x", within="h"),
    "penalties": lambda: fastols.ridge("y ~ x + z", DATA, penalty=[0.1, 1.0], by="h"),
    "best": lambda: ols(["y ~ x", "y ~ x + z", "y ~ 1"], DATA, by="g").best(),
    "unpickled": lambda: pickle.loads(pickle.dumps(ols("y ~ x", DATA, by="g"))),
}


def marked_up():
    """A table in which a predictor, a factor and one of its levels have hostile names."""
    levels = np.where(DATA["h"], MARKUP, "<script>alert(1)</script>")
    return pa.table({"y": DATA["y"], MARKUP: DATA["x"], "_g": levels})

"""What to say of a name that is not in the registry."""

import re
from collections.abc import Collection

_SHIFT = (
    "Rows have no order here, so make the column first, from rows sorted by time. In pandas, "
    'df.groupby("id")["x"].{0}(); in Polars, pl.col("x").{0}().over("id").'
)
# Names from R, patsy and fixest, with the way to do the same here.
_WAYS = {
    "lag lead l f L shift": _SHIFT.format("shift"),
    "diff d": _SHIFT.format("diff"),
    "cumsum cumprod cummax cummin rank order rev seq_along rollmean filter": (
        "It depends on other rows, so make the column first, in pandas or Polars."
    ),
    "mean median sd std var sum quantile range length": (
        "To take out a group's mean or spread, write center(x) or scale(x). "
        "Make any other summary a column first."
    ),
    "min max clip": "Write pmin(x, 1) or pmax(x, 0) to bound each value, or make the column first.",
    "standardize standardise zscore": "Write scale(x), which divides by n − 1 as R does.",
    "demean centre": "Write center(x), or absorb a factor's means with y ~ x | g.",
    "ln": "Write log(x).",
    "logb": "Write log(x, base).",
    "expm1": "Write I(exp(x) - 1).",
    "logit qlogis": "Write log(p / (1 - p)).",
    "plogis expit": "Write I(1 / (1 + exp(-x))).",
    "power pow square": "Write I(x^2).",
    "trunc as.integer int fix": "Write I(sign(x) * floor(abs(x))).",
    "as.character str as.ordered ordered as.logical": (
        "Write factor(g), with levels= for an order. There are no polynomial contrasts; "
        "for a trend, give the levels numbers and use poly()."
    ),
    "paste paste0": "Write interaction(a, b), or a:b.",
    "s te ti lo cr cc rcs nsk pspline smooth.spline": (
        "The splines here have no penalty, and the size that you give: ns(x, df=4), or "
        "fourier(t, period, k) for a cycle."
    ),
    "polym": "List the products up to that degree. For degree 2, write poly(a, 2) + poly(b, 2) + a:b.",
    "i": "Write factor(g, ref='b'), or x:factor(g) for a slope at each level.",
    "sw sw0 csw csw0 mvsw": "Pass a list of formulas, or write each(a, b).",
    "bin qcut findInterval digitize": "Write cut(x, c(0, 10, Inf)).",
    "day mday yday week minute weekdays months as.Date": (
        "The parts of a time are year, quarter, month, weekday and hour. Make any other a column first."
    ),
    "Error strata": "Absorb the strata with y ~ x | g, or fit each with by=.",
    "cluster": "Pass vcov=fastols.Cluster('g').",
    "weights": "Pass weights='w'.",
    "cbind": "Write each(y1, y2) on the left of '~', or a + b on the right.",
    "each": "It stands once on a side of '~', for a column of numbers.",
}
WAYS = {name: way for names, way in _WAYS.items() for name in names.split()}


def advice_on(name: str, known: Collection[str]) -> str:
    """The way to do what a name does elsewhere, or the function that it misspells, or all of them.

    A changed or a further letter often makes another function, as in ``sinh``, so that is no typo.
    """
    if name in WAYS:
        return WAYS[name]
    alike = [one for one in known if _letters(one) == _letters(name)]
    alike = alike or [one for one in known if _letters(name) in _slips(_letters(one))]
    if len(alike) == 1:
        return f"Did you mean {alike[0]!r}?"
    return f"Make the column first, or use one of: {', '.join(sorted(known, key=str.lower))}."


def _letters(name: str) -> str:
    return re.sub(r"[._]", "", name.lower())


def _slips(name: str) -> set[str]:
    """A name with an inner letter dropped, or with two letters swapped."""
    dropped = {name[:k] + name[k + 1 :] for k in range(1, len(name) - 1)}
    return dropped | {
        name[:k] + name[k + 1] + name[k] + name[k + 2 :] for k in range(len(name) - 1)
    }

"""The rows and the calls behind the ``v2_*`` files, and the script that writes any that is missing.

Run ``python -m tests.saved.make_version_2`` while fastols writes version 2. A file that exists is
never rewritten, since its use is to show that later releases open what an earlier one wrote.
"""

import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import fastols
from fastols import Fit, ols
from fastols.results.storage import VERSION

FOLDER = Path(__file__).parent
FORMULA = "y ~ x + z + f"


def rows(start: int = 0, stop: int = 150) -> pd.DataFrame:
    """Some rows of an endless table. They are rounded and not random, so alike on every machine."""
    k = np.arange(start, stop)
    g, x, z = k % 5, (2 + np.sin(1.7 * k)).round(3), np.cos(0.9 * k).round(3)
    noise = np.sin(k * k) * (1 + g) / 4
    y = (1 + g + (1 + np.cos(g)) * x - z + (k % 3 == 1) + noise).round(3)
    frame = pd.DataFrame({"y": y, "x": x, "z": np.where(k == 11, np.nan, z), "w": 1 + k % 4})
    return frame.assign(
        g=g,
        f=np.array(list("abc"))[k % 3],
        firm=k % 7,
        year=2020 + k % 4,
        fold=k // 5 % 4,
        month=pd.PeriodIndex.from_ordinals(648 + k % 2, freq="M"),
        band=pd.cut(x, [0, 2, 10]),
        owner=[uuid.UUID(int=int(one)) for one in k % 3],
    )


def table(start: int = 0, stop: int = 150) -> pa.Table:
    """The same rows in Arrow."""
    frame = rows(start, stop)
    owners = pa.array([one.bytes for one in frame.pop("owner")], pa.uuid())
    return pa.table(frame).replace_schema_metadata().append_column("owner", owners)


def merged() -> Fit:
    """A fit of one batch with no name, and two with names."""
    fit = ols(FORMULA, table(0, 50), by="g")
    return fit.with_rows(table(50, 100), batch="monday").with_rows(table(100), batch="tuesday")


RECIPES: dict[str, Callable[[], Fit]] = {
    "plain": lambda: ols(FORMULA, table(), by="g", weights="w", subset="x > 1.05"),
    "robust": lambda: ols(FORMULA, table(), by="g", vcov="HC3"),
    "merged": merged,
    "absorbed": lambda: ols("y ~ x + z | firm + year", table(), vcov=fastols.Cluster("firm")),
    "pooled": lambda: ols("y ~ x + z", table(), by="g").shrink("x"),
    "lasso": lambda: fastols.lasso(FORMULA, table(), by="g", penalty=0.1),
    "lasso_cv": lambda: fastols.lasso(FORMULA, table(), folds="fold"),
    "bounded": lambda: ols(FORMULA, table(), by="g", bounds={"x": (None, 1)}),
    "decayed": lambda: ols(FORMULA, table(0, 75), by="g").with_rows(table(75), decay=0.5),
    "moderated": lambda: ols(FORMULA, table(), by="g", vcov="moderated"),
    "splines": lambda: ols("y ~ ns(x, df=3) + bs(z, df=4)", table(), by="g"),
    "label_keys": lambda: ols("y ~ x + band", table(), by=["month", "owner"]),
}


def path_of(name: str) -> Path:
    """Where a recipe's model is kept."""
    return FOLDER / f"v2_{name}.parquet"


def main() -> None:
    """Write the files that are missing."""
    if VERSION != 2:
        raise SystemExit(f"This fastols writes version {VERSION}. Use a release that writes 2.")
    for name, make in RECIPES.items():
        if not path_of(name).exists():
            make().save(path_of(name))


if __name__ == "__main__":
    main()

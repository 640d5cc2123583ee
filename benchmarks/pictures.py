"""Time the plots and the report on a million rows: python -m benchmarks.pictures"""

import tempfile
import time
from pathlib import Path

import numpy as np

import fastols

ROWS = 1_000_000


def main():
    x, z, noise = np.random.default_rng(0).normal(size=(3, ROWS))
    rows = np.arange(ROWS)
    data = {"y": x + z + noise, "x": x, "z": z, "level": rows % 3, "group": rows // 10}
    one = fastols.ols("y ~ x + z + factor(level)", data)
    many = fastols.ols("y ~ x + z", data, by="group")
    windows = fastols.rolling("y ~ x + z", data, window=100)
    cases = {
        "diagnostics": lambda path: one.plot().savefig(path),
        "fit": lambda path: one.plot("fit").savefig(path),
        "pairs": lambda path: fastols.pairs(data, ["y", "x", "z"], "level").savefig(path),
        "rolling": lambda path: windows.plot().savefig(path),
        "report of one model": one.report,
        "coef of 100,000 groups": lambda path: many.plot().savefig(path),
        "report of 100,000 groups": many.report,
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "output.png")
        for name, write in cases.items():
            write(path)  # The first call imports and compiles.
            start = time.perf_counter()
            write(path)
            print(
                f"{name}: {time.perf_counter() - start:.1f} s, {path.stat().st_size / 1000:.0f} kB"
            )


if __name__ == "__main__":
    main()

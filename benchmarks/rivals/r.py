"""Runs a rival in R. The script times its own work, so start-up and I/O are free."""

import os
import shutil
import subprocess
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from benchmarks.timing import Job

PACKAGES = ("fixest", "glmnet", "leaps", "limma", "lme4")
START_UP_SECONDS = 5

PRELUDE = """
given <- commandArgs(TRUE); input <- file("stdin", "rb")
read <- function(rows, columns) matrix(readBin(input, "double", rows * columns), rows)
say <- function(...) cat(sprintf("%.17g", c(...)))
"""


@cache
def find(package: str) -> tuple[str, str] | None:
    """The first Rscript on the path that has a package, and the package's version."""
    for rscript in filter(None, (shutil.which("Rscript", path=p) for p in os.get_exec_path())):
        command = [rscript, "-e", f'cat(format(packageVersion("{package}")))']
        probe = subprocess.run(command, capture_output=True, text=True)
        if not probe.returncode:
            return rscript, probe.stdout
    return None


def job(
    package: str, script: str, given: list, data: list, answer: Callable | None, **options: Any
) -> Job:
    """The script has the arguments `given`, and can `read` the arrays in `data`, in C order.

    It must `say` its seconds, then the numbers that `answer` takes.
    """
    if not (found := find(package)):
        raise ModuleNotFoundError(f"No Rscript on the path has {package}", name=package)
    command = [found[0], "-e", PRELUDE + script, *map(str, given)]
    raw, cap = b"".join(np.asarray(one, float).tobytes() for one in data), options.get("cap")

    def run():
        try:
            said = subprocess.check_output(
                command, input=raw, timeout=cap and cap + START_UP_SECONDS
            )
        except subprocess.TimeoutExpired:
            return np.array([cap])
        return np.array(said.split(), float)

    frame = answer and (lambda said: answer(said[1:]))
    return Job(f"R {package}", run, frame, clock=lambda said: float(said[0]), **options)

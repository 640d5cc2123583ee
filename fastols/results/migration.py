"""Saved models of version 1, restated in today's format."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastols.estimators.aliasing import hidden_coefficients
from fastols.estimators.family import Family
from fastols.estimators.fitted import Fitted
from fastols.estimators.status import NOT_CONVERGED, without_any_baseline
from fastols.formula.constants import CONSTANTS
from fastols.formula.names import Names
from fastols.formula.syntax import TOKEN, quote
from fastols.io.arrays import contiguous
from fastols.results.catalogue import Catalogue
from fastols.results.packing import as_lists, from_lists

_RENAMED = {name: f"states.{name}" for name in ("counts", "moments", "seen", "triangle")}
_RENAMED |= {name: name for name in ("estimate", "unit_error", "learnt")}


def from_version_1(table: pa.Table, footer: Mapping[str, Any]) -> tuple[pa.Table, dict[str, Any]]:
    """The table and the footer that version 2 would have, but for ``hidden``."""
    selected = any(one["selected"] for one in footer["formulas"])
    robust = any(one["robust"] for one in footer["formulas"])
    lists = {new: table.column(old) for old, new in _RENAMED.items()} | _scalars(table)
    # One list held both the tolerances and, as -1, the columns that a search left out.
    noise = contiguous(table.column("noise"))
    lists["tolerance"] = pa.LargeListArray.from_arrays(noise.offsets, pc.abs(noise.values))
    if selected:
        lists["selection"] = as_lists(
            from_lists(table["noise"], [len(noise[0]) if len(noise) else 1])[:, :-1] > 0
        )
    if robust:
        lists |= {"meat": table.column("meat"), "statistics.df_test": lists["df_test"]}
    keys = {name: table.column(name) for name in table.column_names if name.startswith("key_")}
    arrays = dict.fromkeys(lists, ("float64", ()))  # The formula gives their shapes.
    top = max(2, (pc.max(table["lane"]).as_py() or 0) + 1) if footer["placed"] else 1
    respelt = partial(_respelt, Names(footer["columns"]))
    return pa.table({**keys, "formula": table.column("formula"), **lists}), {
        **footer,
        "subset": footer["subset"] and respelt(footer["subset"]),
        "designs": [
            {**one, "formulas": list(map(respelt, one["formulas"]))} for one in footer["designs"]
        ],
        "estimator": {"kind": "subsets", "top": top} if selected else {"kind": "ols"},
        "covariance": _covariance(footer),
        "narrowed_by": ["status"] if footer["narrowed"] else [],
        "batches": None,
        "formulas": [
            {**one, "text": respelt(one["text"]), "arrays": arrays, "shared": {}}
            for one in footer["formulas"]
        ],
    }


def _respelt(names: Names, text: str) -> str:
    """A formula as it was meant, when ``pi`` could only be a column and 2024-01-21 only arithmetic."""

    def spelling(token: re.Match[str]) -> str:
        if token.lastgroup == "date":
            return re.sub("[-/]", r" \g<0> ", token[0])
        return quote(names.find(token[0])) if token[0] in CONSTANTS else token[0]

    return TOKEN.sub(spelling, text)


def _scalars(table: pa.Table) -> dict[str, pa.Array]:
    rank, residual_norm, explained_norm, _, _ = from_lists(table.column("summary"), [5]).T
    df_resid = from_lists(table.column("counts"), [6])[:, 0] - rank
    with np.errstate(all="ignore"):
        sigma = residual_norm / np.sqrt(df_resid)
    status = table.column("status").to_numpy()
    scalars = {
        "variant": table.column("lane").to_numpy(),
        "status": status + (status >= NOT_CONVERGED),  # Version 1 did not have that one.
        "rank": rank,
        "df_resid": df_resid,
        "sigma": sigma,
        "residual_norm": residual_norm,
        "explained_norm": explained_norm,
        "scale": sigma,
        "df_test": table.column("df_test").to_numpy() + rank * 0.0,
    }
    return {name: as_lists(values) for name, values in scalars.items()}


def _covariance(footer: Mapping[str, Any]) -> dict[str, Any]:
    """The covariance that was described in words. Its column, if any, is the last of the roles."""
    words, further = footer["vcov"], footer["roles"][len(footer["by"]) + bool(footer["weights"]) :]
    if words.startswith("clustered by "):
        return {"kind": "cluster", "column": further[0]}
    if lags := re.fullmatch(r"Newey-West with (\d+) lags", words):
        return {"kind": "newey-west", "lags": int(lags[1]), "order_by": next(iter(further), None)}
    return {"kind": "hc", "type": int(words[2])} if words.startswith("HC") else {"kind": words}


def with_hidden(catalogue: Catalogue) -> Catalogue:
    """Work out which estimates the rows do not identify, which version 1 did not record."""

    def completed(part: Fitted) -> Fitted:
        family = Family(
            catalogue.keys, [part.model], part.states, numbers=(part.group, part.variant)
        )
        absent = without_any_baseline(part.model, part.states, part.selection)
        solved = part.tolerance, part.selection, part.estimate, part.status, absent
        return replace(part, hidden=hidden_coefficients(family, part.model, *solved, part.threads))

    with np.errstate(all="ignore"):
        return replace(catalogue, parts=list(map(completed, catalogue.parts)))

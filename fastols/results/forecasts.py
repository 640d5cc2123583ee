"""The tables of ``predict`` and ``score``, a block of new rows at a time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fastols.errors import DataError, FitWarning, shorten
from fastols.estimators.fitted import Fitted
from fastols.inference.scales import Scale
from fastols.io.tables import Column, Labels, Whole
from fastols.kernels.compiler import Floats
from fastols.kernels.lookup import SUMS, add_errors
from fastols.results.catalogue import Catalogue, Entries
from fastols.results.new_rows import open_new, responses_of, some_rows
from fastols.results.prediction import ROW_STATUSES, Predictor, Request, Values
from fastols.results.row_tables import Piece, Stream, carried, one_per_row
from fastols.rows.data import Data
from fastols.rows.passes import Blocks

Result = TypeVar("Result")


def _predictors(
    catalogue: Catalogue, new: Any, request: Request, keep: Any = None
) -> tuple[list[Predictor], Data, list[str]]:
    """A predictor for each formula, the rows that they share, and the columns to carry over."""
    optional = [node for part in catalogue.parts for node in request.inputs(part)]
    data, names = open_new(catalogue, new, optional, keep)
    return [Predictor(catalogue, part, data, request) for part in catalogue.parts], data, names


def _over_blocks(
    title: str, predictors: Sequence[Predictor], work: Callable[[pa.Table], Result]
) -> Iterator[Result]:
    """Work on each block of rows, on threads and in order. Warn if no row has a model."""
    data, executor, any_rows = predictors[0].data, predictors[0].catalogue.spec.executor(), False
    size = min(one.row_pass.blocks(data, executor).size for one in predictors)
    blocks = Blocks(data.ungrouped(), executor, size)
    for result in blocks.map(title, lambda block, _: work(block.table)):
        any_rows = True
        yield result
    if any_rows and not any(one.met_a_model for one in predictors):
        message = "No row has a model: none of its keys is in the fit. Check their spelling."
        warnings.warn(FitWarning(message), stacklevel=4)


def predict(catalogue: Catalogue, new: Any, request: Request, keep: Any) -> Stream:
    """The table of ``predict``, still to be computed."""
    suffixes = _suffixes(catalogue)
    predictors, data, names = _predictors(catalogue, new, request, keep)

    def piece(table: pa.Table) -> Piece:
        columns: dict[str, Column] = {}
        for variant, found in _routed(predictors, table).items():
            for name, values in found.items():
                columns[name + suffixes[variant]] = _typed(name, values)
        return Piece(carried(data, table, names, columns))

    schema, source = piece(data.scan.schema.empty_table()).table.schema, data.source
    pieces = _over_blocks("Predicting", predictors, piece)
    return Stream(schema, pieces, catalogue.spec.tables or source.container, source.index)


def _typed(name: str, values: Floats) -> Column:
    if name == "status":
        return Labels(values, ROW_STATUSES)
    return Whole(values, "bool") if name == "extrapolated" else values


def _suffixes(catalogue: Catalogue) -> dict[int, str]:
    """The suffix of each variant's columns. Formulas may be several if no two share a group."""
    parts = catalogue.parts
    if len(parts) > 1 and len(responses := responses_of(parts[0])) == 1:
        alike = all(responses_of(part) == responses for part in parts)
        if alike and np.bincount(np.concatenate([part.group for part in parts])).max() == 1:
            return dict.fromkeys(responses, "")
    return one_per_row(catalogue)[1]


def _routed(predictors: Sequence[Predictor], table: pa.Table) -> Values:
    """Each row's values under the one formula that has its group, or else under the first."""
    if len(predictors) == 1:
        return predictors[0].values(table)
    owners, merged = np.zeros(table.num_rows, np.int64), Values()
    for number, predictor in enumerate(predictors[1:], 1):
        owners[predictor.models_of(table)[:, 0] >= 0] = number
    for number, predictor in enumerate(predictors):
        rows = np.flatnonzero(owners == number)
        for variant, found in predictor.values(some_rows(table, rows)).items():
            if variant not in merged:
                merged[variant] = {name: np.empty(table.num_rows) for name in found}
            for name, values in found.items():
                merged[variant][name][rows] = values
    return merged


def score(catalogue: Catalogue, new: Any, scale: Scale) -> pa.Table:
    """The table of ``score``. Rows are summed in their order, so threads play no part."""
    names = ("model", "predicted", "observed", "covered")
    predictors, *_ = _predictors(catalogue, new, Request(names, "prediction", 0.95, scale))
    for predictor in predictors:
        for left in predictor.responses.values():
            if not predictor.has(left):
                raise DataError(
                    f"score compares predictions with {shorten(left.label)}, which the new data "
                    "lacks. Add the response, or use predict()."
                )
    sums = {part: np.zeros((part.size + 1, len(SUMS))) for part in catalogue.parts}

    def work(table: pa.Table) -> list[Values]:
        return [predictor.values(table) for predictor in predictors]

    for by_part in _over_blocks("Scoring", predictors, work):
        for values, own in zip(by_part, sums.values(), strict=True):
            for found in values.values():
                observed = np.require(found["observed"], requirements="W")  # One signature.
                add_errors(found["model"], found["predicted"], observed, found["covered"], own)

    def entries(part: Fitted) -> Entries:
        return Entries(_scores(dict(zip(SUMS, sums[part][:-1].T, strict=True))))

    return catalogue.table(entries)


def _scores(sums: dict[str, Floats]) -> dict[str, Column]:
    n = sums["nobs"]
    return {
        "nobs": n.astype(np.int64),
        "n_unscored": sums["unscored"].astype(np.int64),
        "rmse": np.sqrt(sums["squared"] / n),
        "mae": sums["absolute"] / n,
        "bias": sums["error"] / n,
        "r_squared": 1 - sums["squared"] / (sums["y_squared"] - sums["y"] ** 2 / n),
        "coverage": sums["covered"] / n,
    }

"""A short table of a few chosen models, out of many."""

from collections.abc import Sequence

import numpy as np

from fastols.kernels.compiler import Floats, Ints
from fastols.plots.models import ManyModels
from fastols.report.page import Cells, cell

NAMED = 10


def lowest(values: Floats) -> Ints:
    """The places of the few least values, from the least."""
    order = np.argsort(values, kind="stable")[:NAMED]
    return order[~np.isnan(values[order])]


def listing(
    models: ManyModels, about: str, chosen: Ints, columns: Sequence[tuple[str, str, np.ndarray]]
) -> list[str | Cells]:
    """A sentence and a table, unless none is chosen.

    Each column is a name, a heading, and a value for every model.
    """
    head = [", ".join(models.keys.column_names), *(heading for _, heading, _ in columns)]
    body = [[cell(name, value) for value in values[chosen].tolist()] for name, _, values in columns]
    rows = list(zip(map(models.name, chosen), *body, strict=True))
    texts = [k for k, (*_, values) in enumerate(columns, 1) if values.dtype == object]
    return [about, Cells([head, *rows], (0, *texts))] if rows else []

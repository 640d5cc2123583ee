"""P-values adjusted for the number of tests."""

from typing import Literal

import numpy as np

from fastols.kernels.compiler import Floats

Adjustment = Literal["fdr", "BH", "holm", "bonferroni"]


def adjust_p_values(p: Floats, method: Adjustment) -> Floats:
    """R's ``p.adjust`` along the last axis, leaving out NaNs."""
    count = np.isfinite(p).sum(axis=-1, keepdims=True)
    if method == "bonferroni":
        return np.minimum(p * count, 1.0)
    order, ranks = np.argsort(p, axis=-1), np.arange(1, p.shape[-1] + 1)
    ascending = np.take_along_axis(p, order, axis=-1)
    if method == "holm":
        ascending = np.maximum.accumulate(ascending * (count + 1 - ranks), axis=-1)
    else:
        ascending = np.fmin.accumulate((ascending * count / ranks)[..., ::-1], axis=-1)[..., ::-1]
    adjusted = np.empty_like(p)
    np.put_along_axis(adjusted, order, np.minimum(ascending, 1.0), axis=-1)
    return adjusted

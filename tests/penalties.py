"""Awkward problems for penalised fits, and the optimality conditions, worked out from the rows."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    w: np.ndarray
    intercept: bool = True
    l1_ratio: float = 1.0
    standardize: bool = True
    penalised: np.ndarray | bool = True
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf

    def spreads(self):
        """The columns' standard deviations, and s_y."""
        w, x, y = self.w / self.w.sum(), self.x, self.y
        s_x = np.where(np.ptp(x, axis=0) > 0, np.sqrt(w @ (x - w @ x) ** 2), 0.0)
        return s_x, np.sqrt(w @ (y - self.intercept * (w @ y)) ** 2)

    def violation(self, estimate, penalty):
        """The fastest that one standardised slope could lower the objective, over s_y."""
        w, b, (s_x, s_y) = self.w / self.w.sum(), estimate[int(self.intercept) :], self.spreads()
        assert ((self.lower <= b) & (b <= self.upper)).all()
        assert not b[(s_x == 0) & (self.penalised | self.intercept)].any()
        residuals = self.y - self.x @ b - self.intercept * estimate[0]
        s = (s_x if self.standardize else 1.0) * self.penalised
        centred = self.x - self.intercept * (w @ self.x)
        smooth = (w * residuals) @ centred - penalty * (1 - self.l1_ratio) * s**2 * b / s_y
        l1 = penalty * self.l1_ratio * s
        up = np.where(b < self.upper, smooth - np.where(b >= 0, l1, -l1), 0)
        down = np.where(b > self.lower, np.where(b > 0, l1, -l1) - smooth, 0)
        slopes = np.maximum(up, down)[s_x > 0] / s_x[s_x > 0]
        return max(slopes.max(initial=0), self.intercept * abs(w @ residuals)) / s_y


@st.composite
def problems(draw, widths=(1, 2, 5, 12, 30, 45)):
    """Correlated, repeated, summed, constant and dummy columns, in any units, often more than rows."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, p = draw(st.sampled_from([3, 8, 25, 120])), draw(st.sampled_from(widths))
    x = rng.normal(size=(n, p)) + draw(st.sampled_from([0, 1, 30])) * rng.normal(size=(n, 1))
    for quirk in draw(
        st.lists(st.sampled_from(["twin", "sum", "constant", "dummies"]), max_size=3)
    ):
        a, b, c = rng.integers(p, size=3)
        if quirk == "dummies":
            x[:, [a, b, c]] = np.eye(3)[rng.integers(3, size=n)]
        else:
            x[:, a] = {"twin": -x[:, b], "sum": x[:, b] + x[:, c], "constant": 0.7}[quirk]
    y = x @ (rng.normal(size=p) * (rng.random(p) < 0.5)) + rng.normal(size=n)
    x = (x + draw(st.sampled_from([0, 5]))) * 10.0 ** rng.integers(-2, 3, p)
    boxed = draw(st.booleans())
    return Problem(
        x,
        y,
        rng.uniform(0.2, 3, n) if draw(st.booleans()) else np.ones(n),
        intercept=draw(st.sampled_from([True, True, False])),
        l1_ratio=draw(st.sampled_from([1.0, 1.0, 0.5, 0.0])),
        standardize=draw(st.booleans()),
        penalised=rng.random(p) < draw(st.sampled_from([1, 0.8])),
        lower=rng.choice([-np.inf, -0.1, 0] if boxed else [-np.inf], p),
        upper=rng.choice([np.inf, np.inf, 0.3, 0] if boxed else [np.inf], p),
    )

"""Plots and reports take any date of the calendar, though margins then lie outside it."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from matplotlib import dates

import fastols
from fastols import ols

LAST = np.datetime64("9999-12-31T23:59:59.999999")
STEPS = np.arange(12)[::-1]
RECENT = np.datetime64("2024-01-01", "us") - STEPS * np.timedelta64(1, "D")
TIMES = {
    "no end date": np.append(RECENT[1:], LAST),
    "the whole calendar": np.r_[np.array(["0001-01-01"], "M8[us]"), RECENT[2:], [LAST]],
    "the last days": LAST - STEPS * np.timedelta64(1, "D"),
    "the last hours": LAST - STEPS * np.timedelta64(1, "h"),
}
TYPES = [pa.date32(), pa.timestamp("us"), pa.timestamp("us", "Asia/Tokyo")]


def table_of(times, kind):
    x, y = np.random.default_rng(0).normal(size=(2, len(times)))
    return pa.table({"t": pa.array(times).cast(kind, safe=False), "x": x, "y": y})


@pytest.mark.parametrize("kind", TYPES[:2], ids=str)
@pytest.mark.parametrize("name", TIMES)
def test_the_last_date_is_in_view_on_an_axis_with_ticks(name, kind):
    data = table_of(TIMES[name], kind)
    rolling = fastols.rolling("y ~ 1", data, window=2, order_by="t")
    for figure in ols("y ~ t", data).plot("fit"), rolling.plot():
        figure.draw_without_rendering()
        (axes,) = figure.axes
        low, high = axes.get_xlim()
        assert low < dates.date2num(data["t"].to_numpy()[-1]) < high
        assert any(low <= tick <= high for tick in axes.get_xticks())


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_the_last_date_as_a_predictor_a_level_and_a_key(kind, tmp_path):
    data = table_of(np.array([datetime(2024, 1, 1), datetime.max], "M8[us]").repeat(6), kind)
    path, year = tmp_path / "fit.html", "10000" if getattr(kind, "tz", None) else "9999"
    ols("y ~ t + x", data).report(path)
    page = path.read_text("utf-8")
    assert page.count("<img") == 3 and "No picture" not in page
    by_time = ols("y ~ x", data, by="t")
    by_time.report(path)
    assert f"{year}-" in repr(by_time)
    assert f'<td class="text">{year}-' in path.read_text("utf-8")
    legend = fastols.pairs(data, ["x", "y", "t"], color="t").legends[0]
    assert legend.texts[1].get_text().startswith(year)

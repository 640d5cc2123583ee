"""Writes a run's tables into the benchmarks page, and draws its picture beside it.

python -m benchmarks.publish RESULTS.json [LATER.json ...] [--page docs/benchmarks.md]

A later file replaces the cases of the same name.
"""

import argparse
import json
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

START, END = "<!-- results -->", "<!-- /results -->"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
COLORS = {
    "fastols": "#1668b8",
    "NumPy": "#5aa577",
    "polars-ds": "#e69f45",
    "statsmodels": "#b4b9c0",
}
HEADLINES = {
    "report-typical": "Full report on each group, rows sorted by group",
    "report-by-date": "The same, rows in date order",
    "report-shuffled": "The same, rows shuffled",
    "report-tiny": "Full report on many tiny groups",
    "report-single": "Full report on one large model",
    "residuals": "Residuals for every row",
    "responses": "Many responses on the same predictors",
    "rolling": "Rolling coefficients, window of 60",
    "absorb-3": "Three fixed effects, clustered errors",
    "clustered-two-way": "Errors clustered two ways",
    "lasso-cv": "Cross-validated lasso on each group",
    "shrink": "Partial pooling across groups",
}
PICTURED = [
    {
        "report-typical": "Sorted by group",
        "report-by-date": "In date order",
        "report-shuffled": "Shuffled",
    },
    {"report-tiny": "Tiny groups", "report-wide": "Many predictors", "report-single": "One model"},
]
LEGEND = (
    "Shapes are groups × rows in each × predictors. Times are medians of warm runs; a call of over"
    " 2.5 s is timed once. The speed-up is over the fastest other tool that was timed. † marks a loop"
    " on one thread over a sample of the models, scaled up to all of them and divided by the cores."
    " Raised numbers refer to the [notes on the rivals](#notes-on-the-rivals)."
)

Notes = dict[str, int]  # Each gets its number where it is first cited.


def number(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1e3)} ms"


def rival_time(rival: dict) -> str:
    return "over " * rival["capped"] + duration(rival["seconds"]) + "†" * rival["scaled"]


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def speedup(case: dict, rival: dict) -> str:
    ratio = rival["seconds"] / case["median"]
    text = "over " * rival["capped"] + f"{number(ratio)}×"
    return text if ratio >= 1 else f"**{text} (slower)**"


def fastest(case: dict) -> dict | None:
    others = [rival for rival in case["rivals"] if not rival["name"].startswith("fastols")]
    return min(others, key=lambda rival: rival["seconds"], default=None)


def cited(rival: dict, notes: Notes) -> str:
    """A rival's name, the number of its note, and its time."""
    name = rival["name"]
    if rival["note"]:
        name += f"<sup>{notes.setdefault(name + ' ' + rival['note'], len(notes) + 1)}</sup>"
    return f"{name} {rival_time(rival)}"


def target(case: dict, peer: dict) -> str:
    """Against the peer that it was set for, which is named unless it is the fastest rival."""
    goal, ratio = peer["target"], peer["seconds"] / case["median"]
    if goal < 1:
        text = f"At most {number(1 / goal)}× the time of {peer['name']}: {number(1 / ratio)}×"
    elif peer is fastest(case):
        text = f"{goal}×"
    else:
        text = f"{goal}× {peer['name']}: {number(ratio)}×"
    return f"{text}, {verdict(ratio >= goal)}"


def comparison(case: dict, notes: Notes) -> dict[str, str]:
    best = fastest(case)
    return {
        "Shape": case["shape"],
        "fastols": duration(case["median"]),
        "Fastest rival": cited(best, notes) if best else "",
        "Speed-up": speedup(case, best) if best else "",
    }


def case_row(case: dict, notes: Notes) -> dict[str, str]:
    row = {"Case": f"`{case['case']}`", **comparison(case, notes)}
    if case["targets"]:
        found = [target(case, rival) for rival in case["rivals"] if rival["target"]]
        absent = ["peer not installed"] * (len(found) < len(case["targets"]))
        row["Target"] = "; ".join(found + absent)
    others = [rival for rival in case["rivals"] if rival is not fastest(case)]
    also = "; ".join(f"{cited(rival, notes)} ({speedup(case, rival)})" for rival in others)
    return row | {"Also timed": also, "Floor": duration(case["floor"])}


def limit_row(limit: dict) -> dict[str, str]:
    value, bound, unit = limit["value"], limit["limit"], limit["unit"]
    times = " over ".join(duration(limit[key]) for key in ("seconds", "baseline") if key in limit)
    row = {"Measure": limit["label"], "fastols": number(value) + unit + (times and f" ({times})")}
    if bound is None:
        return row | {"Limit": "", "Result": ""}
    side, met = ("least", value >= bound) if limit["at_least"] else ("most", value <= bound)
    return row | {"Limit": f"At {side} {bound:,}{unit}", "Result": verdict(met)}


def section(title: str, rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(line)} |" for line in lines)])


def hardware(machine: dict) -> str:
    return f"{machine['cpu'].get('brand_raw', machine['machine'])}, {machine['cores']} cores"


def tables(cases: dict[str, dict], limits: list[dict], machine: dict) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    notes: Notes = {}
    headlines = [
        {"Job": job, **comparison(cases[name], notes)}
        for name, job in HEADLINES.items()
        if name in cases
    ]
    parts = [
        section("At a glance", headlines),
        LEGEND,
        f"Measured on {hardware(machine)}, with Python {machine['python_version']}, {versions}.",
        section(
            "Cases with a target", [case_row(c, notes) for c in cases.values() if c["targets"]]
        ),
        "A target is over the fastest rival, unless it names another peer. The floor is the time to"
        " read the used columns once, on all cores.",
        section("Other cases", [case_row(c, notes) for c in cases.values() if not c["targets"]]),
        section("Files, memory, threads, scaling and start-up", [limit_row(one) for one in limits]),
        "### Notes on the rivals",
        "\n".join(f"{index}. {note}." for note, index in notes.items()),
    ]
    return "\n\n".join(filter(None, parts))


def draw(cases: dict[str, dict], machine: dict) -> Figure:
    """A panel for each case. Those in a row share a scale."""
    figure = Figure(figsize=(9, 4.4), dpi=150, layout="constrained")
    grid = figure.subplots(len(PICTURED), len(PICTURED[0]), sharex="row", sharey=True)
    for panels, titles in zip(grid, PICTURED, strict=True):
        for axes, (name, title) in zip(panels, titles.items(), strict=True):
            panel(axes, cases[name], title)
    figure.suptitle("Time for a full regression report on every group (log scale)", weight="bold")
    note = (
        "Groups × rows × predictors. Batched NumPy needs equal, sorted groups with no nulls.\n"
        f"† A loop, scaled up from a sample and divided by the cores. {hardware(machine)}."
    )
    figure.supxlabel(note, fontsize=8, color="#555555")
    return figure


def panel(axes: Axes, case: dict, title: str) -> None:
    ours = {"name": "fastols", "seconds": case["median"], "scaled": False, "capped": False}
    timings = {timing["name"]: timing for timing in [ours, *case["rivals"]]}
    for row, (tool, color) in enumerate(COLORS.items()):
        if tool in timings:
            bar = axes.barh(row, timings[tool]["seconds"], 0.75, color=color, log=True)
            axes.bar_label(bar, [rival_time(timings[tool])], padding=3, fontsize=9)
        else:
            place = axes.get_yaxis_transform()
            axes.text(
                0, row, "not applicable", transform=place, va="center", size=8, color="#777777"
            )
    axes.set_title(f"{title}\n{case['shape'].partition(', ')[0]}", loc="left", fontsize=10)
    axes.set_yticks(range(len(COLORS)), [tool.replace("NumPy", "batched NumPy") for tool in COLORS])
    axes.set(xmargin=0.35, ylim=(len(COLORS) - 0.5, -0.5))
    axes.tick_params(which="both", length=0, labelsize=9, labelbottom=False)
    axes.spines[:].set_visible(False)


def publish(results: list[dict], page: Path) -> None:
    latest = {run["fullname"]: run for result in results for run in result["benchmarks"]}
    if failed := [run["name"] for run in latest.values() if "passed" not in run["extra_info"]]:
        raise SystemExit(f"Not published, because these failed: {', '.join(failed)}")
    before, start, rest = page.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise SystemExit(f"{page} needs the lines {START} and {END}")
    runs = [run["extra_info"] | {"median": run["stats"]["median"]} for run in latest.values()]
    timed = sorted((run for run in runs if "case" in run), key=lambda run: run["position"])
    cases, machine = {run["case"]: run for run in timed}, results[-1]["machine_info"]
    text = tables(cases, [limit for run in runs for limit in run.get("limits", [])], machine)
    page.write_text(f"{before}{START}\n\n{text}\n\n{END}{after}", encoding="utf-8")
    if all(name in cases for row in PICTURED for name in row):
        draw(cases, machine).savefig(page.with_suffix(".png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, nargs="+", help="files written by --benchmark-json")
    parser.add_argument("--page", type=Path, default=PAGE, help="the Markdown page to update")
    arguments = parser.parse_args()
    results = [json.loads(path.read_text(encoding="utf-8")) for path in arguments.results]
    publish(results, arguments.page)

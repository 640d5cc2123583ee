"""Writes a run's tables into the benchmarks page, and draws its picture beside it.

python -m benchmarks.publish RESULTS.json [--page docs/benchmarks.md]
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

START, END = "<!-- results -->", "<!-- /results -->"
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
COLORS = {"fastols": "#1668b8", "polars-ds": "#e69f45", "statsmodels": "#b4b9c0"}
HEADLINES = [f"report-{n}" for n in ("tiny", "typical", "wide", "single", "shuffled", "factors")]


def number(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(seconds * 1e3)} ms"


def rival_time(rival: dict) -> str:
    return duration(rival["seconds"]) + ("†" if rival["scaled"] else "")


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def speedup(case: dict, rival: dict) -> str:
    ratio = rival["seconds"] / case["median"]
    return f"{number(ratio)}×" if ratio >= 1 else f"**{number(ratio)}× (slower)**"


def case_row(case: dict) -> dict[str, str]:
    peer, *others = case["rivals"] or [None]
    row = {
        "Case": f"`{case['case']}`",
        "Shape": case["shape"],
        "fastols": duration(case["median"]),
        "Peer": f"{peer['name']} {rival_time(peer)}" if peer else "",
        "Speed-up": speedup(case, peer) if peer else "",
    }
    if target := case["target"]:
        row["Target"] = f"{target}×, {verdict(peer['seconds'] / case['median'] >= target)}"
    also = "; ".join(f"{r['name']} {rival_time(r)} ({speedup(case, r)})" for r in others)
    return row | {"Other tools": also, "Floor": duration(case["floor"])}


def limit_row(limit: dict) -> dict[str, str]:
    times = " over ".join(duration(limit[key]) for key in ("seconds", "baseline") if key in limit)
    return {
        "Measure": limit["label"],
        "fastols": f"{number(limit['value'])}{limit['unit']}" + (f" ({times})" if times else ""),
        "At most": f"{limit['limit']:,}{limit['unit']}",
        "Result": verdict(limit["value"] <= limit["limit"]),
    }


def section(title: str, rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join([f"### {title}", "", *(f"| {' | '.join(line)} |" for line in lines)])


def hardware(machine: dict) -> str:
    return f"{machine['cpu'].get('brand_raw', machine['machine'])}, {machine['cores']} cores"


def tables(cases: list[dict], limits: list[dict], machine: dict) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"Measured on {hardware(machine)}, with Python {machine['python_version']}, {versions}.",
        "Shapes are groups × rows in each × predictors. Times are medians of warm runs; a call of"
        " over 2.5 s is timed once. The floor is the time to read the used columns once, on"
        " all cores. † marks a loop over a sample of the models, scaled up to all of them.",
        section("Cases with a target", [case_row(case) for case in cases if case["target"]]),
        section("Other cases", [case_row(case) for case in cases if not case["target"]]),
        section("Files, memory, scaling and start-up", [limit_row(limit) for limit in limits]),
    ]
    return "\n\n".join(filter(None, parts))


def draw(cases: list[dict], machine: dict) -> Figure:
    figure = Figure(figsize=(8, 1.3 + 0.68 * len(cases)), dpi=150, layout="constrained")
    axes = figure.subplots()
    for offset, (tool, color) in enumerate(COLORS.items(), -1):
        timings = [timing(case, tool) for case in cases]
        positions = [row + 0.27 * offset for row in range(len(cases))]
        bars = axes.barh(positions, [t["seconds"] for t in timings], 0.25, color=color, label=tool)
        axes.bar_label(bars, [rival_time(t) for t in timings], padding=3, fontsize=8)
    labels = [f"{case['case'].removeprefix('report-')}\n{case['shape']}" for case in cases]
    axes.set_yticks(range(len(cases)), labels, fontsize=9)
    axes.set(xscale="log", xmargin=0.1, ylim=(len(cases) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    axes.tick_params(which="both", length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderpad=0)
    figure.suptitle("Time for a full regression report on every group (log scale)", weight="bold")
    note = f"Groups × rows × predictors. † Scaled up from a sample. {hardware(machine)}."
    figure.supxlabel(note, fontsize=8, color="#555555")
    return figure


def timing(case: dict, tool: str) -> dict:
    ours = {"name": "fastols", "seconds": case["median"], "scaled": False}
    return next(entry for entry in [ours, *case["rivals"]] if entry["name"] == tool)


def publish(results: dict, page: Path) -> None:
    if failed := [b["name"] for b in results["benchmarks"] if "passed" not in b["extra_info"]]:
        raise SystemExit(f"Not published, because these failed: {', '.join(failed)}")
    before, start, rest = page.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise SystemExit(f"{page} needs the lines {START} and {END}")
    runs = [b["extra_info"] | {"median": b["stats"]["median"]} for b in results["benchmarks"]]
    cases = sorted((run for run in runs if "case" in run), key=lambda case: case["position"])
    text = tables(cases, [run for run in runs if "limit" in run], results["machine_info"])
    page.write_text(f"{before}{START}\n\n{text}\n\n{END}{after}", encoding="utf-8")
    if headlines := [case for case in cases if case["case"] in HEADLINES]:
        draw(headlines, results["machine_info"]).savefig(page.with_suffix(".png"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="the file written by --benchmark-json")
    parser.add_argument("--page", type=Path, default=PAGE, help="the Markdown page to update")
    arguments = parser.parse_args()
    publish(json.loads(arguments.results.read_text(encoding="utf-8")), arguments.page)

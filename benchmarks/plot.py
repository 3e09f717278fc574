"""Draw the ratios of saved runs: `python -m benchmarks.plot core.json fresh.json -o ratios.png`."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.report import comparisons


def draw_panel(axes: Axes, title: str, rows: list[str], ratios: dict[str, float]) -> None:
    """Bars that start at 1 on a log scale, so that a win and a loss by one factor are equally long."""
    values = list(ratios.values())
    colours = ["tab:blue" if x >= 1 else "tab:orange" for x in values]
    bars = axes.barh([rows.index(row) for row in ratios], [x - 1 for x in values], left=1, color=colours)
    axes.bar_label(bars, [f"{x:.2f}" if x < 10 else f"{x:.0f}" for x in values], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    low, high = min(1, *values), max(1, *values)
    margin = 1.2 * (high / low) ** 0.2
    axes.set(xscale="log", xlim=(low / margin, high * margin))
    axes.set_xticks([1], ["level"])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_title(f"{title}\ngeometric mean {statistics.geometric_mean(values):.2f}x", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="files written by --json")
    parser.add_argument("-o", "--output", type=Path, default="ratios.png")
    args = parser.parse_args()

    rows: list[str] = []
    panels: dict[str, dict[str, float]] = defaultdict(dict)
    for path in args.runs:
        run = json.loads(path.read_text())
        prefix = f"{path.stem}: " if len(args.runs) > 1 else ""
        rows += [prefix + row for row in run["rows"]]
        for comparison, ratios in comparisons(run).items():
            panels[comparison.title] |= {prefix + row: x for row, x in ratios.items()}
    if not panels:
        parser.error("there is no ratio to draw: a run needs timings of both Tape and a peer")

    figure = Figure(figsize=(1.5 + 2.6 * len(panels), 1.5 + 0.28 * len(rows)), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, ratios) in zip(grid, panels.items()):
        draw_panel(axes, title, rows, ratios)
    grid[0].set_yticks(range(len(rows)), rows)
    grid[0].invert_yaxis()
    figure.supxlabel("Peer / Tape, log scale: Tape is ahead on the right", fontsize=10)
    figure.savefig(args.output, dpi=130)


if __name__ == "__main__":
    main()

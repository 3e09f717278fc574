"""Ratios and Markdown tables, from a run as its JSON file holds it."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.engines import ENGINES, is_peer

Run = dict[str, Any]
Cells = dict[str, dict[str, Any]]

COMPILED_PEERS = tuple(name for name, (_, compiled) in ENGINES.items() if compiled and is_peer(name))
BOTH_JITS = ("jax.jit", "jax.jit.sync")
MEMORY_FLOOR = 1e6  # resident memory moves by pages and allocator blocks, so less than this is noise
MEASURES = {
    "time": ("Time for a call (µs)", 1e6),
    "first": ("Time to the first result (ms)", 1e3),
    "memory": ("Peak memory (MB; under 1 counts as 1 in a ratio)", 1e-6),
}


@dataclass(frozen=True)
class Comparison:
    """The best peer's figure over Tape's, so that above 1 Tape is ahead."""

    title: str
    measure: str
    engine: str
    peers: tuple[str, ...]
    needs: tuple[str, ...] = ()  # peers without which the title would claim more than was measured

    def ratio(self, cells: Cells) -> float | None:
        floor = MEMORY_FLOOR if self.measure == "memory" else 0
        figures = {
            name: max(x, floor) for name, cell in cells.items() if (x := cell[self.measure]) is not None
        }
        peers = [figures[name] for name in self.peers if name in figures]
        return min(peers) / figures[self.engine] if peers and self.engine in figures else None

    def ratios(self, run: Run) -> dict[str, float]:
        """By row, for the rows that both sides finished."""
        if not set(self.needs) <= set(run["engines"]):
            return {}
        return {row: x for row, cells in run["rows"].items() if (x := self.ratio(cells)) is not None}


COMPARISONS = [
    Comparison("eager vs PyTorch", "time", "tape", ("torch",)),
    Comparison("eager vs un-jitted JAX", "time", "tape", ("jax",)),
    Comparison("compiled vs jax.jit", "time", "tape.function", ("jax.jit",)),
    Comparison("compiled vs best jax.jit", "time", "tape.function", BOTH_JITS, needs=BOTH_JITS),
    Comparison(
        "compiled vs fastest peer", "time", "tape.function", COMPILED_PEERS, ("jax.jit", "torch.compile")
    ),
    Comparison("first result vs jax.jit", "first", "tape.function", ("jax.jit",)),
    Comparison("eager memory vs PyTorch", "memory", "tape", ("torch",)),
    Comparison("compiled memory vs PyTorch", "memory", "tape.function", ("torch",)),
]


def comparisons(run: Run) -> dict[Comparison, dict[str, float]]:
    """The ratios by row of each comparison that the run allows."""
    return {comparison: ratios for comparison in COMPARISONS if (ratios := comparison.ratios(run))}


def table(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    lines = [header, *body]
    widths = [max(4, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * widths[0]] + ["-" * (width - 1) + ":" for width in widths[1:]])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def figure(cell: dict[str, Any], measure: str) -> str:
    if cell[measure] is None:
        return cell["status"]
    value = cell[measure] * MEASURES[measure][1]
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def measure_table(run: Run, measure: str) -> str:
    columns = {c.title: ratios for c, ratios in comparisons(run).items() if c.measure == measure}
    body = (
        [row]
        + [figure(cells[name], measure) for name in run["engines"]]
        + [f"{ratios[row]:.2f}x" if row in ratios else "-" for ratios in columns.values()]
        for row, cells in run["rows"].items()
    )
    return table(["Row", *run["engines"], *columns], body)


def summary_table(run: Run) -> str:
    body = []
    for comparison, ratios in comparisons(run).items():
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        counted = f"{len(ratios)} of {len(run['rows'])}"
        body.append([comparison.title, f"{mean:.2f}x", f"{ratios[worst]:.2f}x ({worst})", counted])
    return table(["Above 1, Tape is ahead", "Geometric mean", "Worst row", "Rows"], body)


def markdown(run: Run) -> str:
    """The whole report. A measure that the run did not take has no table."""
    cells = [(row, name, cell) for row, by_engine in run["rows"].items() for name, cell in by_engine.items()]
    versions = ", ".join(f"{name} {about['version']}".strip() for name, about in run["about"].items())
    blas = " / ".join(sorted({about["blas"] for about in run["about"].values()}))
    parts = [
        f"## {run['suite']} on {run['device']}",
        f"{run['machine']}. NumPy's BLAS: {blas}. Engines: {versions}.",
    ]
    taken = [measure for measure in MEASURES if any(cell[measure] is not None for *_, cell in cells)]
    for measure in taken or ["time"]:
        parts += [f"### {MEASURES[measure][0] if taken else 'Checks'}", measure_table(run, measure)]
    if comparisons(run):
        parts += ["### Summary", summary_table(run)]
    notes = [
        f"- {row}, {name}: {' '.join(note.split())[:300]}" for row, name, c in cells for note in c["notes"]
    ]
    if notes:
        parts += ["### Notes", "\n".join(notes)]
    return "\n\n".join(parts)

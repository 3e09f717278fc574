"""Pictures of a trace: DOT for Graphviz, and SVG that a notebook can show by itself."""

import html
from collections import Counter
from typing import NamedTuple

from tape.recording.trace import Trace

_MOST_BOXES = 150
_WIDTH, _HEIGHT, _COLUMN, _ROW = 124, 38, 140, 66
_FILLS = {"watched": "#cfe8cf", "op": "#d6e4f5", "constant": "#eeeeee"}


class Box(NamedTuple):
    kind: str
    title: str
    detail: str
    inputs: list[int]  # positions of earlier boxes


def _boxes(trace: Trace, names: dict[int, str]) -> list[Box]:
    """A box for each watched value, op, and input whose gradient is unneeded."""
    boxes: list[Box] = []
    places: dict[int, int] = {}
    for node, (plan, parents, shape, dtype, _) in enumerate(trace.entries[1:], 1):
        if plan is None and parents:  # one of several outputs
            places[node] = places[parents[0]]
            continue
        inputs = []
        for parent in parents:
            if not parent:
                boxes.append(Box("constant", "not watched", "", []))
            inputs.append(places[parent] if parent else len(boxes) - 1)
        detail = f"{len(shape)} outputs" if isinstance(shape, list) else f"{dtype}{list(shape)}"
        title = plan.op.op_type if plan else names.get(node, "watched")
        places[node] = len(boxes)
        boxes.append(Box("op" if plan else "watched", title, detail, inputs))
    return boxes


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + "\\n".join(escaped.splitlines()) + '"'


def to_dot(trace: Trace, names: dict[int, str]) -> str:
    lines = ["digraph tape {", '  node [shape=box, style="rounded,filled"];']
    boxes = _boxes(trace, names)
    for place, box in enumerate(boxes):
        label = _quoted("\n".join([box.title, box.detail]))
        lines.append(f'  n{place} [label={label}, fillcolor="{_FILLS[box.kind]}"];')
        for source in box.inputs:
            style = ' [style=dashed, label="unneeded"]' if boxes[source].kind == "constant" else ""
            lines.append(f"  n{source} -> n{place}{style};")
    return "\n".join([*lines, "}"])


def _layout(boxes: list[Box]) -> list[tuple[float, float]]:
    """The centre of each box. An op is below its inputs, and an input is just above its first use."""
    rows: list[int] = []
    for box in boxes:
        rows.append(max((rows[source] + 1 for source in box.inputs), default=0))
    for place in reversed(range(len(boxes))):
        for source in boxes[place].inputs:
            if not boxes[source].inputs:
                rows[source] = rows[place] - 1 if not rows[source] else min(rows[source], rows[place] - 1)
    taken: Counter[int] = Counter()
    centres = []
    for row in rows:
        centres.append(((taken[row] + 0.5) * _COLUMN + _ROW, (row + 0.5) * _ROW))
        taken[row] += 1
    return centres


def to_html(trace: Trace, names: dict[int, str]) -> str:
    everything = _boxes(trace, names)
    boxes = everything[:_MOST_BOXES]
    centres = _layout(boxes)
    edges, shapes = [], []
    for box, (x, y) in zip(boxes, centres):
        for source in box.inputs:
            x0, y0 = centres[source]
            dashes = ' stroke-dasharray="4 3"' if boxes[source].kind == "constant" else ""
            bend = _COLUMN if y - y0 > _ROW else 0  # around the boxes in between
            path = f"M{x0} {y0 + _HEIGHT / 2} Q{(x0 + x) / 2 - bend} {(y0 + y) / 2} {x} {y - _HEIGHT / 2}"
            edges.append(f'<path d="{path}" fill="none" stroke="#777"{dashes}/>')
        shapes.append(
            f'<rect x="{x - _WIDTH / 2}" y="{y - _HEIGHT / 2}" width="{_WIDTH}" height="{_HEIGHT}" rx="6" '
            f'fill="{_FILLS[box.kind]}" stroke="#777"/>'
            f'<text x="{x}" y="{y - (3 if box.detail else -4)}">{html.escape(box.title)}</text>'
            f'<text x="{x}" y="{y + 12}" font-size="10">{html.escape(box.detail)}</text>'
        )
    width = max((x for x, _ in centres), default=0) + _COLUMN / 2
    height = max((y for _, y in centres), default=0) + _ROW / 2
    note = f" The first {len(boxes)} of {len(everything)} boxes are shown." * (len(everything) > len(boxes))
    return (
        f'<div><svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-size="12" '
        f'font-family="sans-serif" text-anchor="middle">{"".join(edges + shapes)}</svg>'
        f"<p>Values flow down. A dashed edge is an unneeded gradient.{note}</p></div>"
    )

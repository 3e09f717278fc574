"""Writes docs/coverage.md from Tape's tables: ``python -m tests.numpy.coverage_page``."""

import importlib
import textwrap
from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.special

from tape import ops, registry
from tape.numpy._protocols import CONSTANT, FUNCTIONS
from tape.numpy._refused import BY_FUNCTION, BY_MODULE

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
MODULES = {
    "numpy": np, "numpy.linalg": np.linalg, "numpy.fft": np.fft, "numpy.emath": np.emath,
    "numpy.lib.stride_tricks": np.lib.stride_tricks, "numpy.polynomial.polynomial": np.polynomial.polynomial,
}  # fmt: skip
INTRODUCTION = """\
# Coverage

Every function and ufunc that NumPy lets an array type override is in one of three groups.

| Group | On a tensor that is being recorded |
| --- | --- |
| Differentiable | It has derivatives in both modes and to any order, also compiled and on devices. |
| Constant | It works, and gives what has no gradient: a shape, an index, a boolean or a rounded value. |
| Refused | It raises `UnsupportedError` with the reason. On any other tensor it runs as usual. |

[numpy.md](numpy.md) and [scipy.md](scipy.md) describe their use. `python -m tests.numpy.coverage_page` writes
this page from Tape's tables.
"""


def group_of(function):
    if function in FUNCTIONS:
        return "Constant" if function in CONSTANT else "Differentiable"
    if function in ops.UFUNCS:
        return "Constant" if ops.UFUNCS[function].constant else "Differentiable"
    return None


def paragraph(title, names):
    return textwrap.fill(
        f"**{title}** ({len(names)}): " + ", ".join(f"`{name}`" for name in sorted(names)), 110
    )


def numpy_section(name, module):
    groups = defaultdict(set)
    for member in vars(module).values():
        if callable(member) and (group := group_of(member)):
            kind = "ufuncs" if isinstance(member, np.ufunc) else "functions"
            groups[group == "Constant", f"{group} {kind}"].add(member.__name__)
    return [f"## `{name}`", *(paragraph(title, names) for (_, title), names in sorted(groups.items()))]


def refused_section():
    by_reason = defaultdict(list)
    for function, reason in BY_FUNCTION.items():
        by_reason[reason].append(f"`{function.__name__}`")
    for module, reason in BY_MODULE.items():
        by_reason[reason].append(f"all of `{module}`")
    rows = [f"| {', '.join(names)} | {reason.capitalize()} |" for reason, names in by_reason.items()]
    return ["## Refused", "\n".join(["| Functions | Reason |", "| --- | --- |", *rows])]


def scipy_section(name):
    ours, theirs = (importlib.import_module(f"{package}.{name}") for package in ("tape.scipy", "scipy"))
    own = {
        key for key in theirs.__all__ if vars(ours).get(key, getattr(theirs, key)) is not getattr(theirs, key)
    }
    parts = [f"## `scipy.{name}`"]
    if theirs is scipy.special:
        ufuncs = {key for key in theirs.__all__ if group_of(getattr(theirs, key))}
        parts.append(paragraph("SciPy's own ufuncs, which take tensors directly", ufuncs))
        own -= ufuncs
    return [*parts, paragraph(f"In `tape.scipy.{name}`", own)]


def page():
    registry.load_everything()
    parts = [part for item in MODULES.items() for part in numpy_section(*item)]

    parts += refused_section()
    parts += [part for name in ("special", "linalg", "stats", "fft") for part in scipy_section(name)]
    return INTRODUCTION + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

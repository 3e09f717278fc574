"""Time Tape beside its peers, and print Markdown tables."""

import argparse
import json
import os
import platform
import signal
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.engines import ENGINES, installed_engines, is_peer
from benchmarks.measure import CHECK, FULL, QUICK, Session
from benchmarks.report import markdown
from benchmarks.suite import load_suite, suite_names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suite", nargs="?", default="core", choices=suite_names())
    add("--only", nargs="+", metavar="ROW", help="run these rows alone")
    add("--engines", nargs="+", choices=[*ENGINES, "all"], help="all: every one installed")
    add("--device", default="cpu", help="Tape's name for it, such as gpu:0; peers use the same hardware")
    add("--json", type=Path, metavar="FILE", help="save the run, for benchmarks.plot")
    add("--limit", type=float, default=120, metavar="SECONDS", help="for an engine to compile (default: 120)")
    plans = parser.add_mutually_exclusive_group()
    for flag, plan, text in [("--quick", QUICK, "timing only, few rounds"), ("--check", CHECK, "no timing")]:
        plans.add_argument(flag, dest="plan", action="store_const", const=plan, default=FULL, help=text)
    args = parser.parse_args()

    suite = load_suite(args.suite)
    args.only = args.only or list(suite.rows)
    if unknown := [row for row in args.only if row not in suite.rows]:
        parser.error(f"{args.suite} has no row {', '.join(unknown)}; choose from {', '.join(suite.rows)}")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no directory {args.json.parent}")
    asked = args.engines or suite.engines
    args.engines = installed_engines() if "all" in asked else [name for name in ENGINES if name in asked]
    return args


def main() -> int:
    """Exits with 1 if Tape failed on any row."""
    args = parse_arguments()
    # These would pin OpenBLAS to a kernel other than the machine's best, in the engines' processes.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first engine takes most of a GPU's memory
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # suspended workers cannot end themselves

    rows = {}
    with closing(Session(args.suite, args.engines, args.device, args.plan, args.limit)) as session:
        for row in args.only:
            print(f"{row} ...", file=sys.stderr)
            rows[row] = {name: asdict(cell) for name, cell in session.measure(row).items()}
    run = {
        "suite": args.suite,
        "device": args.device,
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, NumPy {np.__version__}",
        "engines": args.engines,
        "about": session.about,
        "rows": rows,
    }
    print(markdown(run))
    if args.json:
        args.json.write_text(json.dumps(run, indent=1))
    own = [cell for cells in rows.values() for name, cell in cells.items() if not is_peer(name)]
    return int(any(cell["status"] != "ok" for cell in own))


if __name__ == "__main__":
    sys.exit(main())

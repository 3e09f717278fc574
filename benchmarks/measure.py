"""The method: warm each engine up, check the results against one another, and time alternating rounds."""

import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from benchmarks.engines import is_peer
from benchmarks.suite import Row, load_suite
from benchmarks.worker import TimeLimitError, Worker, WorkerError

TOLERANCES = {16: 2e-2, 32: 1e-3, 64: 1e-8}  # by bits; relative to a result's largest element


@dataclass(frozen=True)
class Plan:
    """How thorough a run is."""

    rounds: int
    round_seconds: float
    cold: bool  # a new process for each cell, without which first calls and memory depend on earlier rows


FULL = Plan(rounds=15, round_seconds=0.05, cold=True)
QUICK = Plan(rounds=5, round_seconds=0.01, cold=False)
CHECK = Plan(rounds=0, round_seconds=0, cold=False)


@dataclass
class Cell:
    """One engine on one row. Times are in seconds and memory is in bytes."""

    status: str = "ok"  # or "failed", or "time limit"
    time: float | None = None
    first: float | None = None
    memory: int | None = None
    rounds: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare(result: list[np.ndarray], expected: list[np.ndarray], tolerance: float | None, peer: str) -> None:
    """Raise unless each array of a result is within the tolerance of the peer's. NaN never is."""
    if [x.shape for x in result] != [x.shape for x in expected]:
        raise WorkerError(f"the shapes of its results differ from those of {peer}")
    for position, (x, y) in enumerate(zip(result, expected)):
        relative = tolerance or (TOLERANCES[np.finfo(y.dtype).bits] if y.dtype.kind in "fc" else 0)
        error, scale = np.max(np.abs(x - y), initial=0), np.max(np.abs(y), initial=0)
        if not error <= relative * scale < np.inf:
            raise WorkerError(f"result {position} differs from that of {peer} by {error:.3g} in {scale:.3g}")


class Session:
    """Measures the rows of one suite on some engines. Close it to end their processes."""

    def __init__(self, suite: str, engines: Sequence[str], device: str, plan: Plan, limit: float) -> None:
        self.suite, self.engines, self.device, self.plan, self.limit = suite, engines, device, plan, limit
        self.workers: dict[str, Worker] = {}
        self.about: dict[str, dict[str, str]] = {}
        self.cells: dict[str, Cell] = {}  # of the row in hand

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].close()

    def measure(self, row: str) -> dict[str, Cell]:
        """Every engine's cell of one row."""
        self.cells = {name: Cell() for name in self.engines}
        self.start_workers()
        first_calls, results = {}, {}
        for name, worker in list(self.workers.items()):
            with self.attempt(name):
                first_calls[name] = self.warm_up(worker, row, self.cells[name])
                results[name] = worker.ask("result")
        definition = load_suite(self.suite).rows[row]
        self.check(results, definition.tolerance)
        if self.plan.rounds:
            self.time_rounds(first_calls)
            self.look_again(definition)
        return self.cells

    def look_again(self, row: Row) -> None:
        """An engine may have changed its ways during the rounds, as eager Tape does when it compiles."""
        results = {}
        for name, worker in list(self.workers.items()):
            with self.attempt(name):
                if (memory := self.cells[name].memory) is not None:
                    self.cells[name].memory = max(memory, worker.ask("peak_memory"))
                results[name] = worker.ask("result")
        if (
            row.watched and len(results) > 1
        ):  # other rows may keep state, and have run unequal numbers of steps
            self.check(results, row.tolerance)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Turn an engine's failure into its cell's status, and take the engine out of this row."""
        try:
            yield
        except WorkerError as error:
            cause, *traceback = error.args
            status = "time limit" if isinstance(error, TimeLimitError) else "failed"
            self.cells[name] = Cell(status, notes=[cause])
            self.workers.pop(name).close()
            if not is_peer(name):
                sys.stderr.writelines(traceback)

    def start_workers(self) -> None:
        if self.plan.cold:
            self.close()
        missing = [name for name in self.engines if name not in self.workers]
        for name in missing:
            self.workers[name] = Worker(self.limit)
            self.workers[name].send("start", name, self.device)
        for name in missing:
            with self.attempt(name):
                self.about[name] = self.workers[name].receive()

    def warm_up(self, worker: Worker, row: str, cell: Cell) -> list[float]:
        worker.ask("load", self.suite, row)
        with_memory = self.plan.cold and sys.platform == "linux" and "cpu" in self.device
        if with_memory:
            worker.ask("mark_memory")
        seconds, cell.notes = worker.ask("warm_up")
        if with_memory:
            cell.memory = worker.ask("peak_memory")
        return seconds

    def check(self, results: dict[str, list[np.ndarray]], tolerance: float | None) -> None:
        """Compare every result with the first peer's, or with Tape's own where no peer ran."""
        if not results:
            return
        reference = next(filter(is_peer, results), next(iter(results)))
        expected = results.pop(reference)
        if not results:
            self.cells[reference].notes.append("unchecked: no other engine gave a result")
        for name, result in results.items():
            with self.attempt(name):
                compare(result, expected, tolerance, reference)
                if [x.dtype for x in result] != [x.dtype for x in expected]:
                    self.cells[name].notes.append(
                        f"the dtypes of its results differ from those of {reference}"
                    )

    def time_rounds(self, first_calls: dict[str, list[float]]) -> None:
        latest = {name: min(seconds) for name, seconds in first_calls.items()}
        for _ in range(self.plan.rounds):
            for name, worker in list(self.workers.items()):
                with self.attempt(name):
                    latest[name] = worker.ask("round", max(1, round(self.plan.round_seconds / latest[name])))
                    self.cells[name].rounds.append(latest[name])
        for name in self.workers:
            cell = self.cells[name]
            cell.time = statistics.median(cell.rounds)
            if self.plan.cold:
                # Compiling that an engine puts off until a later call still counts towards its first result.
                first, *later = first_calls[name]
                cell.first = first + sum(max(0, seconds - cell.time) for seconds in later)

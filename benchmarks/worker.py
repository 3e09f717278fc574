"""One engine in a process of its own.

Engines in one process would share an allocator's state and a high-water mark of memory, and the threads that
one leaves spinning would take cores from the next. So each has a process, suspended while it is not its turn.
That also lets a crash or an overrun cost one cell and not the run.
"""

import ctypes
import gc
import importlib
import multiprocessing
import os
import re
import signal
import time
import traceback
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import optree
import threadpoolctl

from benchmarks.engines import ENGINES
from benchmarks.suite import load_suite

FIRST_CALLS = 3  # an engine may record more than once before it compiles


class WorkerError(Exception):
    """An engine raised, crashed or disagreed. The arguments are the cause and, if any, a traceback."""


class TimeLimitError(WorkerError):
    """An engine did not answer in time."""


def resident_bytes(field: str) -> int:
    """A field of the process's memory, less mapped files: a library's code is not a step's memory."""
    sizes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return 1024 * (int(sizes[field]) - int(sizes["RssFile"]))


def release_free_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


class Runner:
    """The part that lives in the engine's process. `Worker.ask` calls its methods."""

    def start(self, name: str, device: str) -> dict[str, str]:
        """Load the engine and run a trivial step, so that no row's first call pays for lazy imports."""
        kind, compiled = ENGINES[name]
        self.engine = engine = kind(compiled, device)
        xp, x = engine.xp, engine.array(np.ones(2))
        engine.watch(x)
        self.step, self.args = engine.gradient_step(lambda x: xp.sum(x * x)), (x,)
        self.time(FIRST_CALLS)
        importlib.import_module(engine.special_module)
        engine.grad(xp.sum)(engine.array(np.ones(2)))  # torch.func loads much on its first call
        if name == "tape":  # a recurring tape loads the compiler's libraries, once in a process
            self.step = engine.jit(self.step)
            self.time(FIRST_CALLS)
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        kernels = {f"{b['internal_api']} {b.get('architecture')}, {b['num_threads']} threads" for b in blas}
        return {"version": getattr(engine.module, "__version__", ""), "blas": "; ".join(sorted(kernels))}

    def load(self, suite: str, name: str) -> None:
        row = load_suite(suite).rows[name]
        self.args = optree.tree_map(self.engine.array, row.inputs(np.random.default_rng(0)))
        if row.watched:
            self.engine.watch(self.args[0])
        self.step = row.build(self.engine)

    def warm_up(self) -> tuple[list[float], list[str]]:
        """The seconds that each of the first calls takes, and what they warn of."""
        with warnings.catch_warnings(record=True) as caught:
            seconds = [self.time(1) for _ in range(FIRST_CALLS)]
        return seconds, sorted({str(warning.message) for warning in caught})

    def result(self) -> list[np.ndarray]:
        return [self.engine.numpy(leaf) for leaf in optree.tree_leaves(self.step(*self.args))]

    def mark_memory(self) -> None:
        release_free_memory()
        self.baseline = resident_bytes("VmRSS")

    def peak_memory(self) -> int:
        """A warm step's peak above the mark, which counts the buffers and code kept from earlier calls."""
        release_free_memory()
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        self.time(1)
        return max(0, resident_bytes("VmHWM") - self.baseline)

    def time(self, calls: int) -> float:
        """Seconds for each call."""
        step, args, wait = self.step, self.args, self.engine.wait
        start = time.perf_counter()
        if wait is None:
            for _ in range(calls):
                step(*args)
        else:
            for _ in range(calls):
                wait(step(*args))
        return (time.perf_counter() - start) / calls

    def round(self, calls: int) -> float:
        """As `time`, after a few calls that refill the caches and wake the threads."""
        self.time(1 + calls // 5)
        return self.time(calls)


def serve(pipe: Connection) -> None:
    runner = Runner()
    while True:
        method, args = pipe.recv()
        try:
            pipe.send(getattr(runner, method)(*args))
        except Exception as error:
            pipe.send(WorkerError(f"{type(error).__name__}: {error}", traceback.format_exc()))


class Worker:
    """The handle on a `Runner`'s process, which runs only between `send` and `receive`."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end,))
        self.process.start()
        far_end.close()

    def send(self, method: str, *args: Any) -> None:
        self.pipe.send((method, args))
        os.kill(self.process.pid, signal.SIGCONT)

    def receive(self) -> Any:
        if not self.pipe.poll(self.limit):
            raise TimeLimitError(f"over the time limit of {self.limit:g} s")
        try:
            answer = self.pipe.recv()
        except EOFError, ConnectionError:
            self.process.join()
            raise WorkerError(f"the process died with exit code {self.process.exitcode}") from None
        os.kill(self.process.pid, signal.SIGSTOP)
        if isinstance(answer, WorkerError):
            raise answer
        return answer

    def ask(self, method: str, *args: Any) -> Any:
        self.send(method, *args)
        return self.receive()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

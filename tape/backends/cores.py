"""Sharing a slow kernel between the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

_MAX_THREADS = 32
SHARE = 1 << 15
"""The elements of a special function or a transform that repay waking a thread."""


@cache
def thread_count() -> int:
    """The processors that this process may use, or fewer if ``OMP_NUM_THREADS`` says so."""
    available = os.process_cpu_count() or 1
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(available, int(setting) if setting.isdecimal() and int(setting) else _MAX_THREADS)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(thread_count() - 1, "tape")


def shared(ufunc: np.ufunc) -> Callable[..., Any]:
    """``ufunc``, with a large result split by rows between threads."""

    def kernel(*inputs: Any) -> Any:
        for x in inputs:
            if type(x) is np.ndarray and x.size >= 2 * SHARE:
                return _in_parts(ufunc, inputs, min(thread_count(), x.size // SHARE))
        return ufunc(*inputs)

    return kernel


def shared_in_double(ufunc: np.ufunc) -> Callable[[Any], Any]:
    """``shared`` for a function of one argument that NumPy vectorises in float32 only."""

    def kernel(x: Any) -> Any:
        if x.size >= SHARE and x.dtype.char == "d" and x.flags.c_contiguous:
            return _in_parts(ufunc, (x,), min(thread_count(), 2 * x.size // SHARE))
        return ufunc(x)

    return kernel


def _in_parts(ufunc: np.ufunc, inputs: tuple[Any, ...], count: int) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, inputs))
    axis = (slice(None),) * int(np.argmax(shape))
    arrays = [np.broadcast_to(x, shape) if np.ndim(x) else x for x in inputs]

    def part(rows: slice) -> list[Any]:
        return [x[(*axis, rows)] if np.ndim(x) else x for x in arrays]

    result = np.empty(shape, ufunc(*part(slice(0))).dtype)

    def fill(rows: slice) -> None:
        ufunc(*part(rows), out=result[(*axis, rows)])

    share(fill, max(shape), count)
    return result


def by_lines(function: Callable[..., Any], x: Any, axis: int, dtype: Any, **options: Any) -> Any:
    """``function(x, axis=axis)``, which works on each line alone and keeps the shape, with threads sharing them."""
    if x.size < 2 * SHARE or x.size == x.shape[axis]:
        return function(x, axis=axis, **options)
    result = np.empty(x.shape, dtype)
    cut = int(np.argmax(np.where(np.arange(x.ndim) == axis % x.ndim, 0, x.shape)))

    def fill(rows: slice) -> None:
        place = (slice(None),) * cut + (rows,)
        result[place] = function(x[place], axis=axis, **options)

    share(fill, x.shape[cut], min(thread_count(), x.size // SHARE, x.shape[cut]))
    return result


def share(fill: Callable[[slice], None], length: int, count: int) -> None:
    """Call ``fill`` with each of ``count`` parts of a range. The first is this thread's."""
    parts, jobs = [slice(*ends) for ends in pairwise(length * i // count for i in range(count + 1))], []
    with suppress(RuntimeError):  # Once the main thread has ended, the pool takes no more work.
        while len(parts) > 1:
            jobs.append(_pool(os.getpid()).submit(copy_context().run, fill, parts[-1]))
            parts.pop()
    for part in parts:
        fill(part)
    for job in jobs:
        job.result()

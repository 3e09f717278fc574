"""Keeping the memory of one eager step for the next.

When a step has freed its arrays, Linux's malloc hands the top of its heap back to the system, and the next
step pays a page fault for every 4 KB of it, which can cost more than the arithmetic. Memory below a live
block is reused instead. So each thread holds a few bytes above its arrays. No setting of malloc changes.
"""

import ctypes
import math
import sys
import threading

ON_THE_HEAP = range(0)
_HEADROOM = 7  # times the largest array, for the temporaries that are still to come

if sys.platform == "linux":
    ON_THE_HEAP = range(1 << 16, 1 << 25)  # bytes; smaller arrays hardly fault, larger are mapped apart
    _libc = ctypes.PyDLL(None)
    _resize = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(("realloc", _libc))
    _free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("free", _libc))


class _Anchor(threading.local):
    address = 0


_anchor = _Anchor()


def hold_heap(largest: int) -> None:
    """Call this while a step's arrays are alive, with the bytes of the largest."""
    if largest in ON_THE_HEAP:
        # The blocks are few, since malloc writes a header for each, which can bring in a huge page.
        size = max(largest, min(_HEADROOM * largest, ON_THE_HEAP.stop - (1 << 16)))
        _free(_resize(None, size))  # malloc maps a size apart from the heap until one has been freed
        blocks = sorted(_resize(None, size) or 0 for _ in range(1 + math.ceil(_HEADROOM * largest / size)))
        if blocks[-1] > _anchor.address:
            blocks[-1], _anchor.address = _anchor.address, _resize(blocks[-1], 16)
        for block in blocks:
            _free(block)

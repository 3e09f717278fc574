from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

from tape.backends.recycling import LARGE, Recycling


def test_the_handler_is_in_force_only_inside_and_on_this_thread():
    before = get_handler_name()
    with pytest.raises(KeyError), Recycling(), ThreadPoolExecutor(1) as pool:
        assert get_handler_name() == "tape_recycling"
        assert pool.submit(get_handler_name).result() == "default_allocator"
        raise KeyError
    assert get_handler_name() == before


def test_a_freed_block_is_reused_and_cleared_on_request():
    with Recycling():
        address = np.full(LARGE + 8, 7, np.uint8).ctypes.data
        zeros = np.zeros(LARGE + 8, np.uint8)
    assert zeros.ctypes.data == address
    assert not zeros.any()


def test_live_arrays_never_share_memory():
    def churn(seed):
        rng, live = np.random.default_rng(seed), {}
        with Recycling():
            for step in range(1500):  # more sizes than the stack has room for
                size = LARGE + int(rng.integers(3 if step % 2 else 10**5))
                array, mark = live.pop(step % 7, (np.zeros(1), 0))
                assert (array == mark).all()
                array = np.full(size, step % 250, np.uint8)
                if step % 50 == 0:
                    array.resize(size // 2, refcheck=False)
                live[step % 7] = array, step % 250

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, range(3)))

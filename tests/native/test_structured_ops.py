"""Reductions, indexing, matrix products, linear algebra and scan."""

import numpy as np
import pytest

from tape.backends.cores import thread_count
from tape.backends.native import compile_graph
from tape.backends.native.program import build_program
from tape.backends.native.table import all_calls
from tape.graph import Slot
from tests.native.graphs import Builder

rng = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(10_000_000,), (3, 2_000_000), (2_000_000, 3)])
def test_long_float32_sums_are_accurate(shape):
    b, axis = Builder(), int(np.argmax(shape))
    x = np.full(shape, 0.1, np.float32)
    (total,) = compile_graph(b.graph(b("sum", b.input(x), axis=(axis,), keepdims=False))).run(x)
    np.testing.assert_allclose(total, max(shape) * float(np.float32(0.1)), rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 3), (37, 70), (3, 70_001)])
def test_extremes_see_nan(shape):
    b, x = Builder(), rng.normal(size=shape)
    x[1, 2] = x[2, -1] = np.nan
    x = b.input(x)
    extremes = [b(op, x, axis=axis, keepdims=False) for op in ("max", "min") for axis in [(0,), (1,), (0, 1)]]
    b.check(
        *extremes, *(b(op, x, axis=axis, keepdims=False) for op in ("argmax", "argmin") for axis in (0, 1))
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("op", ["sum", "max"])
def test_spare_lanes_never_reach_a_reduction(op, dtype):
    b, outputs = Builder(), []
    for length in (*range(1, 20), 31, 45, 70):
        x, y = (
            b.input(2.0 ** rng.integers(-2, 3, shape).astype(dtype)) for shape in [(2, length), (length,)]
        )
        outputs.append(b(op, b("divide", x, y), axis=(1,), keepdims=False))
    b.check(*outputs)


@pytest.mark.parametrize("op", ["getitem", "setitem", "add_at"])
@pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63)])
def test_a_bad_index_is_a_miss(op, bad):
    b, x = Builder(), np.arange(5.0)
    args = [b.input(x), *([] if op == "getitem" else [7.0]), b.input(np.array([4, -5, 4]))]
    run = b.check(b(op, *args, index=(Slot.ARRAY,))).run
    assert run(x, np.array([0, bad, 0])) is None


@pytest.mark.parametrize("count", [20_000, 70_003])
@pytest.mark.parametrize("shape", [(1,), (50,), (31, 3), (7, 2, 40)])
def test_many_additions_to_a_small_array(shape, count):
    b, whole = Builder(), lambda *shape: rng.integers(-9, 9, shape).astype("f4")
    x, rows = b.input(whole(*shape)), b.input(rng.integers(-shape[0], shape[0], count))
    terms = b("negative", b.input(whole(count, *shape[1:])))
    outputs = [
        b("add_at", x, terms, rows, index=(Slot.ARRAY,)),
        b("add_at", x, np.float32(1), rows, index=(Slot.ARRAY,)),
    ]
    padded = b("transpose", b("negative", b.input(whole(3, *shape))), axes=(*range(1, len(shape) + 1), 0))
    outputs.append(b("add_at", padded, terms, rows, index=(Slot.ARRAY, ..., 1)))
    b.check(*outputs)


@pytest.mark.parametrize("columns", [1, 10, 100])
def test_one_element_of_each_row(columns):
    b, labels = Builder(), rng.integers(-columns, columns, 3001)
    x = rng.choice([1.0, 2.5, -np.inf, np.nan], (3001, columns))
    where, index = (np.arange(3001), b.input(labels)), (Slot.ARRAY, Slot.ARRAY)
    picked = b("getitem", values := b.input(x), *where, index=index)
    starts = values, np.broadcast_to(0.0, x.shape)
    updates = [b(op, s, picked, *where, index=index) for op in ("add_at", "setitem") for s in starts]
    assert b.check(picked, *updates).run(labels + 1, x) is None


@pytest.mark.parametrize("rows", [6000, 6007, 4099])
@pytest.mark.parametrize("outputs", [3, 48])
def test_row_wise_programs_run_in_tiles(rows, outputs):
    b = Builder()
    x, w, v = (b.input(rng.integers(-1, 2, s).astype("f4")) for s in [(rows, 20), (20, 200), (200, outputs)])
    flip = lambda a: b("transpose", a, axes=(1, 0))
    h = b("maximum", b("matmul", x, w), np.float32(0))
    y = b("sign", b("matmul", h, v))
    back = b("cumsum", b("sign", b("matmul", y, flip(v))), axis=1)
    results = b("matmul", flip(h), y), b("matmul", flip(x), back), b("max", back, axis=(0,)), y
    b.check(*results)
    assert build_program(b.graph(*results))[0].arena_bytes < rows * 200 * 4 * thread_count() / 2


@pytest.mark.parametrize("rows", [4096, 8192])
def test_a_tile_never_borrows_the_memory_of_a_whole_result(rows):
    """With as many tiles as columns, one tile of the wide array has the size of the whole narrow one."""
    b = Builder()
    wide = b("multiply", b.input(rng.normal(size=(rows, 1))), b.input(rng.normal(size=8)))
    wide = b("sqrt", b("absolute", wide))
    total = b("max", wide, axis=(1,), keepdims=False)
    b.check(b("add", b("getitem", wide, index=(slice(None), 0)), total))


def test_element_writes_take_linear_memory_and_time():
    b, count = Builder(), 200
    a, u, total = b.input(1.001), b.input(np.ones(10_000)), b.constant(0.0)
    olds = []
    for i in range(1, count):
        olds.append(b("getitem", u, index=(i - 1,)))
        u = b("setitem", u, b("multiply", olds[-1], a), index=(i,))
    for old in olds:
        total = b("add", total, old)
    b.check(u, total)
    program, _ = build_program(b.graph(u, total))
    assert program.arena_bytes < 80_000
    assert sum(view.size for call in program.calls for view in call.writes) < 11_000


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("flips", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_matrix_products(dtype, flips):
    b, outputs = Builder(), []
    for m, k, n in [(7, 9, 5), (32, 64, 10), (130, 300, 330), (9, 5003, 20), (2, 40, 1000), (260, 2100, 260)]:
        operands = []
        for shape, flip in zip([(m, k), (k, n)], flips):
            x = b.input(rng.integers(-3, 4, shape[::-1] if flip else shape).astype(dtype))
            operands.append(b("transpose", x, axes=(1, 0)) if flip else x)
        outputs.append(b("matmul", *operands))
    b.check(*outputs)


@pytest.mark.parametrize("sizes", [(1, 1), (7, 3), (5, 5), (20_000, 31), (6000, 5970)])
def test_convolutions(sizes):
    b = Builder()
    a, v = (b.input(rng.integers(-3, 4, size).astype(dtype)) for size, dtype in zip(sizes, ["f8", "f4"]))
    b.check(
        b("convolve", a, v, mode="valid"), b("convolve", a, v, mode="full"), b("convolve", v, a, mode="full")
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 4, 7])
@pytest.mark.parametrize("width", [3, 70])
@pytest.mark.parametrize("index", [Slot.ARRAY, 1])
def test_scan(length, reverse, width, index):
    body = Builder()
    p, q, counts, same = (body.input(np.zeros(width)) for _ in range(4))
    x, i, w = body.input(0.0), body.input(0), body.input(np.zeros((width, width)))
    mixed = body("add", body("matmul", w, p), x)
    before = body("sum", counts, axis=(0,), keepdims=False)
    counted = body("add_at", counts, body("multiply", x, 3.0), *[i] * (index is Slot.ARRAY), index=(index,))
    b = Builder()
    starts = [b.input(rng.integers(-2, 3, width).astype(float)) for _ in range(4)]
    rows = b.input(np.arange(float(length))), b.input(rng.integers(0, 3, length))
    graph = body.graph(q, mixed, counted, same, mixed, p, before, counted)
    attrs = {"body": graph, "carries": 4, "sliced": 2, "length": length, "reverse": reverse}
    b.check(*b("scan", *starts, *rows, b.input(np.tri(width)), **attrs))


def test_nested_scan_with_a_host_op():
    inner = Builder()
    total = inner("add", inner.input(np.zeros(4)), inner("sort", inner.input(np.zeros(4))))
    outer, b = Builder(), Builder()
    attrs = {"carries": 1, "sliced": 1, "reverse": False}
    row = outer(
        "scan",
        outer.input(np.zeros(4)),
        outer.input(np.zeros((3, 4))),
        body=inner.graph(total),
        length=3,
        **attrs,
    )
    xs = b.input(rng.normal(size=(5, 3, 4)))
    b.check(*b("scan", np.zeros(4), xs, body=outer.graph(row, row), length=5, **attrs), host_ops=["sort"])


def test_an_unrolled_program_reuses_its_loops():
    b = Builder()
    x, w = b.input(np.ones(4)), b.input(np.eye(4))
    for step in range(300):
        x = b("add", b("multiply", b("matmul", w, b("tanh", x)), 0.001 * step), x)
    b.check(x, ulps=1000)
    assert len({call.routine for call in build_program(b.graph(x))[0].calls}) < 10


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("count", [2, 3, 8, 1000])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_searchsorted(side, count, dtype):
    b, table = Builder(), np.sort(rng.integers(0, count, count)).astype(dtype)
    wanted = np.r_[np.arange(-1, count + 1, 0.5), np.nan, np.inf].reshape(2, -1)
    a = b.input(table)
    found = [b("searchsorted", a, b.input(v), side=side) for v in (wanted, table[1], table[:0])]
    assert b.check(*found).run(np.arange(count, 0, -1).astype(dtype), wanted, table[1], table[:0]) is None


@pytest.mark.parametrize("shape", [(150_000,), (400, 390), (60, 62, 58)])
def test_the_gradient_of_a_large_stencil_is_added_in_one_pass(shape):
    b, rng = Builder(), np.random.default_rng(0)
    total = b("negative", b.input(rng.normal(size=shape)))
    for starts in rng.integers(3, size=(5, len(shape))).tolist():
        index = tuple(slice(start, length - 2 + start) for start, length in zip(starts, shape))
        term = b("square", b.input(rng.normal(size=[length - 2 for length in shape])))
        total = b("add_at", total, term, index=index)
    b.check(total)
    calls = all_calls(build_program(b.graph(total))[0])
    assert sum(call.writes[0].size > np.prod(shape) / 2 for call in calls) == 2

"""Comparing a compiled function with its Python."""

import copy

import numpy as np

import tape
from tape import nests


def _in_native_order(x):
    array = np.asarray(x)
    return array.astype(array.dtype.newbyteorder("="))


def assert_same(got, expected, rtol=1e-5):
    """The same nest, types, dtypes, shapes and values."""
    (leaves, structure), (expected_leaves, expected_structure) = nests.flatten(got), nests.flatten(expected)
    assert structure == expected_structure
    for x, y in zip(leaves, expected_leaves):
        values = [*map(_in_native_order, (x, y))]  # a stale view has another class until it is read
        assert type(x) is type(y)
        if isinstance(y, str):
            assert x == y
        else:
            np.testing.assert_allclose(*values, rtol=rtol, atol=rtol / 100, strict=True)


def check(f, *calls, repeats=3):
    """Call ``f`` plain and compiled on copies of each tuple of arguments. Returns the compiled function."""
    compiled = tape.function(f)
    for args in calls:
        for _ in range(repeats):
            mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
            assert_same(compiled(*mine), f(*theirs))
            assert_same(mine, theirs)
    return compiled


def hits(compiled):
    """How many calls compiled code has served since the last recording."""
    return sum(entry.call.__globals__.get("hits", 0) for entry in compiled._cache.entries)


def warm(compiled, *args, **kwargs):
    """Call until compiled code serves the call, and return that call's result."""
    compiled(*args, **kwargs)
    compiled(*args, **kwargs)
    before = hits(compiled)
    result = compiled(*args, **kwargs)
    assert hits(compiled) == before + 1, compiled.explain()
    return result

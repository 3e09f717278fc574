"""Nothing that NumPy lets a type override is left unsorted, untested or off the page."""

import contextlib
import io

import numpy as np
import numpy.strings
import pytest
from numpy.testing import overrides

import tape
from tape.numpy._refused import reason_to_refuse
from tests.numpy.coverage_page import PAGE, group_of, page
from tests.op_table import all_rows


def overridable():
    functions = overrides.get_overridable_numpy_array_functions() | overrides.get_overridable_numpy_ufuncs()
    # A function with like= is listed twice, once as a private twin that no one calls.
    public = lambda f: getattr(np, f.__name__, f) if getattr(f, "__module__", None) == "numpy" else f
    return {public(f) for f in functions if not f.__name__.startswith("_")}


def test_every_function_is_in_exactly_one_group():
    assert len(overridable()) > 350
    assert [f for f in overridable() if bool(group_of(f)) == bool(reason_to_refuse(f))] == []


@pytest.mark.filterwarnings("ignore")
def test_every_differentiable_function_has_a_row(monkeypatch):
    called = set()
    for protocol in ("__array_function__", "__array_ufunc__"):
        original = getattr(tape.Tensor, protocol)

        def spy(self, function, *args, original=original, **kwargs):
            called.add(function)
            return original(self, function, *args, **kwargs)

        monkeypatch.setattr(tape.Tensor, protocol, spy)
    for row in all_rows():
        row.function(*map(tape.tensor, (row.samples or row.edges)[0]))
    assert {f.__name__ for f in overridable() - called if group_of(f) == "Differentiable"} == set()


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "run python -m tests.numpy.coverage_page"


def test_every_attribute_of_ndarray_is_there():
    assert [name for name in dir(np.ndarray) if name[0] != "_" and not hasattr(tape.Tensor, name)] == []


@contextlib.contextmanager
def recorded(x):
    with tape.GradientTape() as t:
        t.watch(x)
        yield


def test_a_refused_function_gives_its_reason_and_takes_other_tensors():
    x, file = tape.tensor([1.5, 2.0]), io.StringIO()
    with (
        recorded(x),
        pytest.raises(tape.TapeError, match=r"numpy.savetxt at .*test_coverage.py.*cannot hold a gradient"),
    ):
        np.savetxt(file, x)
    np.savetxt(file, x, "%g")
    assert file.getvalue() == "1.5\n2\n"


def test_functions_that_describe_an_array_take_a_recorded_one():
    x = tape.tensor(np.eye(2, dtype="f4"))
    describe = lambda x: (
        np.shape(x),
        np.ndim(x),
        np.size(x, 0),
        np.result_type(x, 1.0),
        np.can_cast(x.dtype, "f2"),
        np.common_type(x),
        np.iscomplexobj(x),
        np.isrealobj(x),
        np.array2string(x),
        np.array_repr(x),
        np.array_str(x),
        np.min_scalar_type(x[0, 0]),
        np.diag_indices_from(x),
        np.tril_indices_from(x),
        np.triu_indices_from(x, 1),
        np.einsum_path("ij,jk", x, x),
        np.shares_memory(x[0], x.T[1]),
        np.shares_memory(x[0], x[1]),
        np.may_share_memory(x, x + 1),
        x.itemsize,
        x.nbytes,
        x.T.strides,
        x.T.flags.c_contiguous,
        x[0].base is None,
    )
    with recorded(x):
        np.testing.assert_equal(describe(x), describe(np.eye(2, dtype="f4")))

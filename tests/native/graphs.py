"""Build graphs by running NumPy on sample values, and compare the backend with the interpreter."""

import numpy as np

from tape import graph as g
from tape.backends.native import compile_graph


def _update(write):
    def kernel(x, v, *arrays, index):
        x, index = np.array(x), g.fill_index(index, arrays)
        # np.add.at can read out of bounds when it has to broadcast the values itself.
        write(x, index, np.array(np.broadcast_to(v, x[index].shape)))
        return x

    return kernel


def _tanh_slope(x):
    e = np.exp(-2 * np.abs(x))
    return 4 * e / (1 + e) ** 2


def _cofactor(a):
    wide = a.astype(float)
    return (np.linalg.det(wide)[..., None, None] * np.linalg.inv(wide).mT).astype(a.dtype)


KERNELS = {
    "astype": lambda x, dtype: np.asarray(x).astype(dtype),
    "reshape": lambda x, shape: np.reshape(x, shape),
    "concatenate": lambda *xs, axis: np.concatenate(xs, axis),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "getitem": lambda x, *arrays, index: np.asarray(x)[g.fill_index(index, arrays)],
    "setitem": _update(np.ndarray.__setitem__),
    "add_at": _update(np.add.at),
    "tanh_slope": _tanh_slope,
    "solve_triangular": lambda a, b, lower: np.linalg.solve(a, b),
    "cofactor": _cofactor,
    "guard": g.guard,
    "scan": g.scan,
    **{name: getattr(np.linalg, name) for name in ("solve", "inv", "det", "slogdet", "cholesky")},
}


class Builder:
    def __init__(self):
        self.inputs, self.nodes, self.samples = [], [], {}

    def _value(self, array, constant=False):
        array = np.asarray(array)
        value = g.Value(array.shape, array.dtype.newbyteorder("="), array if constant else None)
        self.samples[value] = array
        return value

    def input(self, array):
        self.inputs.append(self._value(array))
        return self.inputs[-1]

    def constant(self, array):
        return self._value(array, constant=True)

    def __call__(self, op, *args, **attrs):
        """Add a node. ``op`` is a name or a kernel, and an argument that is no Value is a constant."""
        kernel = op if callable(op) else KERNELS.get(op) or getattr(np, op)
        inputs = tuple(arg if isinstance(arg, g.Value) else self.constant(arg) for arg in args)
        with np.errstate(all="ignore"):
            results = kernel(*(self.samples[value] for value in inputs), **attrs)
        outputs = tuple(map(self._value, results if isinstance(results, tuple) else [results]))
        self.nodes.append(g.Node(op.__name__ if callable(op) else op, kernel, inputs, outputs, attrs))
        return outputs[0] if len(outputs) == 1 else outputs

    def graph(self, *outputs):
        return g.Graph(self.inputs, self.nodes, list(outputs))

    def check(self, *outputs, ulps=0, scale=0.0, host_ops=()):
        """Compile, and compare two runs with NumPy: within ``ulps`` of each element plus ``scale``."""
        executable = compile_graph(self.graph(*outputs))
        if host_ops is not None:
            assert executable.host_ops == list(host_ops)
        arrays = [self.samples[value] for value in self.inputs]
        before = [array.tobytes() for array in arrays]
        for _ in range(2):
            results = executable.run(*arrays)
            assert [array.tobytes() for array in arrays] == before
            for value, result in zip(outputs, results, strict=True):
                assert result.flags.c_contiguous and result.flags.writeable
                assert_close(result, self.samples[value], ulps, scale)
                result[...] = 1
        return executable


def assert_close(result, expected, ulps=0, scale=0.0):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if ulps and expected.dtype.kind in "fc":
        info = np.finfo(expected.dtype)
        slack = ulps * float(info.eps * scale + info.smallest_subnormal)
        np.testing.assert_allclose(result, expected, rtol=ulps * float(info.eps), atol=slack)
    else:
        np.testing.assert_array_equal(result, expected)

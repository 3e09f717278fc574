"""Ufuncs on tensors: their keyword arguments, and those that are composed of others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import ops, registry
from tape.dispatch import as_operand, entry_point
from tape.errors import TapeTypeError, translate
from tape.numpy._arguments import as_array, as_dtype, as_mask, has_tensor
from tape.numpy._foreign import Labelled, with_labels
from tape.numpy._protocols import FUNCTIONS, check_cast, implements, name_of, on_plain_values, recover, store
from tape.numpy._ufunc_methods import METHODS
from tape.tensors import Array, Tensor
from tape.variables import Variable

_versions: dict[np.ufunc, Callable[..., Any]] = {}


def version_of(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """The function that applies ``ufunc`` to tensors, without keyword arguments."""
    if ufunc not in _versions:
        if ufunc not in FUNCTIONS and ufunc not in ops.UFUNCS:
            registry.load_everything()
        if ufunc in FUNCTIONS:
            _versions[ufunc] = FUNCTIONS[ufunc]
        elif ufunc in ops.UFUNCS:
            _versions[ufunc] = entry_point(ops.UFUNCS[ufunc])
    return _versions.get(ufunc)


def _in_loop_dtypes(ufunc: np.ufunc, inputs: Sequence[Array], casting: Any, signature: Any) -> list[Array]:
    """``inputs`` cast as they would be for the inner loop that ``dtype=`` or ``signature=`` picks."""
    given = [bool if type(x) is bool else getattr(x, "dtype", type(x)) for x in inputs]
    given = [np.dtype(bool) if dtype is bool else dtype for dtype in given]
    options = {} if signature is None else {"signature": signature}
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), casting=casting, **options)
    return [as_dtype(as_array(x), dtype) for x, dtype in zip(inputs, loop)]


def _on_core_axes(ufunc: np.ufunc, inputs: Sequence[Array], axes: Any, axis: Any, keepdims: bool) -> Array:
    """A product of vectors or matrices that lie on other axes than the last."""
    if ufunc.signature is None or (ufunc is not np.vecdot and (axis is not None or keepdims)):
        raise TapeTypeError(f"{ufunc.__name__} does not take these of axes, axis and keepdims.")
    if axes is None:
        axes = [-1 if axis is None else axis] * 2
    cores = [tuple(np.atleast_1d(each).astype(int).tolist()) for each in axes]
    result = ufunc(*(np.moveaxis(as_array(x), core, range(-len(core), 0)) for x, core in zip(inputs, cores)))
    if keepdims:
        return np.expand_dims(result, cores[2] if len(cores) > 2 else -1 if axis is None else axis)
    return np.moveaxis(result, range(-len(cores[2]), 0), cores[2]) if len(cores) > 2 else result


def _call(
    ufunc: np.ufunc, *inputs: Any, out: Any = None, where: Any = True, dtype: Any = None,
    signature: Any = None, casting: Any = "same_kind", order: Any = "K", subok: bool = True,
    axes: Any = None, axis: Any = None, keepdims: bool = False,
) -> Any:  # fmt: skip
    operands = [*map(as_operand, inputs)]
    if dtype is not None:
        signature = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    if signature is not None or casting not in ("same_kind", "unsafe"):
        operands = _in_loop_dtypes(ufunc, operands, casting, signature)
    if where is not True:
        where = as_array(where)
        check_cast(where.dtype, bool, "safe")
        # The elements left out get a harmless value, so that they raise no warning.
        operands = [ops.where(where, x, x.dtype.type(1)) if hasattr(x, "dtype") else x for x in operands]
    if axes is not None or axis is not None or keepdims:
        result = _on_core_axes(ufunc, operands, axes, axis, keepdims)
    else:
        result = _versions[ufunc](*operands)
    results = [
        _placed(value, target, casting, where)
        for value, target in zip(result if ufunc.nout > 1 else [result], out or [None] * ufunc.nout)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]


def _placed(value: Array, out: Array, casting: Any, where: Any) -> Array:
    if out is not None:
        return store(out, value, casting, where)
    return value if where is True else ops.where(as_mask(where), value, value.dtype.type(0))


def _array_ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    version = _versions.get(ufunc) or version_of(ufunc)
    if version is None:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return on_plain_values(function, name_of(ufunc), inputs, kwargs)
    try:
        if method != "__call__":
            return METHODS[method](ufunc, *inputs, **kwargs)
        if kwargs:
            return _call(ufunc, *inputs, **kwargs)
        if type(inputs[0]) is Labelled or type(inputs[-1]) is Labelled:
            return with_labels(version, inputs, ufunc is np.matmul)
        return version(*inputs)
    except Exception as error:
        return recover(error, ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs)


Tensor.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]


def _stacked(x: Any) -> Any:
    return as_array(x) if isinstance(x, list | tuple) and has_tensor(x) else x


class Ufunc(staticmethod):  # type: ignore[type-arg]
    """A ufunc for Tape's namespaces. It skips NumPy's dispatch, and sees tensors inside lists.

    The base class makes calls go straight to a closure, which is faster than a ``__call__`` method.
    """

    def __init__(self, ufunc: np.ufunc) -> None:
        version, count = version_of(ufunc), ufunc.nin
        direct = (Tensor, Variable) if version and ufunc not in FUNCTIONS else ()

        def call(*args: Any, **kwargs: Any) -> Any:
            if not kwargs and len(args) == count:
                if type(args[0]) in direct and type(args[-1]) is not Labelled:
                    return version(*args)  # type: ignore[misc]
                if has_tensor(args):
                    return _array_ufunc(None, ufunc, "__call__", *args)
            try:
                return ufunc(*map(_stacked, args[:count]), *args[count:], **kwargs)
            except Exception as error:
                raise translate(error, ufunc.__name__) from error.__cause__

        super().__init__(call)
        self.ufunc = ufunc
        self.__name__ = self.__qualname__ = ufunc.__name__
        self.__doc__ = f"The ufunc ``{ufunc.__name__}``, for tensors as well as arrays."

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.ufunc, name)
        if name not in METHODS:
            return member
        return lambda *args, **kwargs: member(*map(_stacked, args), **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ufunc, (self.ufunc,)

    def __eq__(self, other: object) -> bool:
        return self.ufunc is getattr(other, "ufunc", other)

    def __hash__(self) -> int:
        return hash(self.ufunc)

    def __repr__(self) -> str:
        return repr(self.ufunc)


@implements(np.sign)
def sign(x: Any, /) -> Array:
    x = as_array(x)
    if x.dtype.kind != "c":
        return ops.UFUNCS[np.sign](x)
    size = abs(x)
    regular = (size != 0) & np.isfinite(size)
    direction = ops.where(regular, x, 0) / ops.where(regular, size, 1)
    return ops.where(regular, direction, ops.UFUNCS[np.sign](x))[()]


@implements(np.divmod)
def divmod(x: Any, y: Any, /) -> tuple[Array, Array]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements(np._core.umath.minimummaximum)  # type: ignore[attr-defined]
def minimummaximum(x: Any, y: Any, /) -> tuple[Array, Array]:
    return np.minimum(x, y), np.maximum(x, y)


def _as_real_float(x: Any, ufunc: np.ufunc) -> Array:
    x = as_array(x)
    return as_dtype(x, ufunc.resolve_dtypes((x.dtype, None, None))[0])


@implements(np.modf)
def modf(x: Any, /) -> tuple[Array, Array]:
    x = _as_real_float(x, np.modf)
    return np.fmod(ops.where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@implements(np.frexp)
def frexp(x: Any, /) -> tuple[Array, Array]:
    x = _as_real_float(x, np.frexp)
    exponent = ops.frexp(x)[1]
    return np.ldexp(x, -exponent), exponent

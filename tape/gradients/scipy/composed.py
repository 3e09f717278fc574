"""SciPy's ufuncs that need no rule, because they are other ufuncs with their arguments rearranged."""

import numpy as np
from scipy import special as sp

from tape import ops
from tape.compositions import composite
from tape.gradients.partials import cast
from tape.numpy._arguments import as_inexact
from tape.numpy._mirror import Function
from tape.numpy._protocols import implements
from tape.ops.tails import odds_as_probabilities
from tape.tensors import Array


def _compose(ufunc: np.ufunc, formula: Function) -> None:
    def version(*inputs: Array) -> Array:
        kinds = [x if type(x) in (int, float) else as_inexact(x).dtype for x in inputs]
        dtype = np.result_type(*kinds, np.float32)
        return formula(*(cast(as_inexact(x), dtype) for x in inputs))

    implements(ufunc)(version)


def _of_f(f: Function) -> Function:
    return lambda m, n, x: f(m / 2, n / 2, *odds_as_probabilities(np.where(x < 0, np.nan, x) * m / n))


_FORMULAS: dict[np.ufunc, Function] = {
    sp.log1p: np.log1p,
    sp.expm1: np.expm1,
    sp.exp2: np.exp2,
    sp.cbrt: np.cbrt,
    sp.round: np.rint,
    sp.chdtr: lambda df, x: sp.gammainc(df / 2, x / 2),
    sp.chdtrc: lambda df, x: sp.gammaincc(df / 2, x / 2),
    sp.chdtri: lambda df, p: 2 * sp.gammainccinv(df / 2, p),
    sp.gdtr: lambda rate, a, x: sp.gammainc(a, rate * x),
    sp.gdtrc: lambda rate, a, x: sp.gammaincc(a, rate * x),
    sp.pdtr: lambda k, mean: sp.gammaincc(np.floor(k) + 1, mean),
    sp.pdtrc: lambda k, mean: sp.gammainc(np.floor(k) + 1, mean),
    sp.fdtr: _of_f(lambda a, b, x, y: np.where(x < y, sp.betainc(a, b, x), sp.betaincc(b, a, y))),
    sp.fdtrc: _of_f(lambda a, b, x, y: np.where(x < y, sp.betaincc(a, b, x), sp.betainc(b, a, y))),
}
for _ufunc, _formula in _FORMULAS.items():
    _compose(_ufunc, _formula)

implements(sp.expit)(composite(ops.UFUNCS[sp.expit]))  # native code has a vector loop for it

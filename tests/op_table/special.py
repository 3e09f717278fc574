"""Rows for scipy.special. With no tensor among the arguments, each function is SciPy's own."""

from functools import partial

import numpy as np

from tape.scipy import special
from tests.op_table import Row, complexes, positive, values

REAL, POSITIVE, UNIT = values(2, 3), positive(2, 3), values(2, 3, low=0.1, high=0.9)
COMPLEX = positive(3) + 1j * values(3)
ORDER, SHAPE = positive(3, seed=1), positive(2, 1, seed=2)
EDGES = np.array([0, 1, -1, 0.5, 1e-30, 800, np.inf, -np.inf, np.nan])


def rows(names, *samples, **options):
    """Values are also compared in float32, and with the last argument at its edges."""
    edges = [tuple(x.astype(np.float32) for x in samples[0]), (*(x.flat[0] for x in samples[0][:-1]), EDGES)]
    return [
        Row(f"special.{name}", getattr(special, name), samples, edges, **options) for name in names.split()
    ]


def of_integer_order(names):
    return [Row(f"special.{n}", getattr(special, n), [(np.arange(3), POSITIVE)]) for n in names.split()]


WITH_INFINITIES = np.array([[0, -np.inf, 800], [-np.inf, -np.inf, -np.inf], [np.inf, 0, 1]])

ROWS = [
    *rows("gamma loggamma rgamma psi exp1 expi spence", (POSITIVE,), (COMPLEX,)),
    *rows("erf erfc erfcx erfi dawsn wofz ndtr log_ndtr expm1 wrightomega", (REAL,), (COMPLEX / 2,)),
    *rows("gammaln gammasgn", (POSITIVE,), (-UNIT,)),
    *rows("expit log_expit exprel exp2 exp10 cosm1 round softplus j0 j1 i0 i1 i0e i1e", (REAL,)),
    *rows("y0 y1 k0 k1 k0e k1e entr log1p cbrt sici shichi fresnel airy", (POSITIVE,)),
    *rows("logit erfinv erfcinv ndtri ellipk ellipe", (UNIT,)),
    *rows("ndtri_exp", (-POSITIVE,)),
    *rows("zetac", (POSITIVE + 1,), (-POSITIVE,)),
    *rows("beta betaln poch binom rel_entr kl_div boxcox boxcox1p", (ORDER, POSITIVE)),
    *rows("xlogy xlog1py", (ORDER, POSITIVE), (COMPLEX, COMPLEX[::-1])),
    *rows("inv_boxcox inv_boxcox1p", (UNIT, np.array([0, 0.5, -0.5]))),
    *rows("huber pseudo_huber owens_t stdtr", (ORDER, REAL)),
    *rows("gammainc gammaincc chdtr chdtrc", (ORDER, 2 * POSITIVE)),
    *rows("pdtr pdtrc", (np.array([0.5, 1.5, 4.5]), POSITIVE)),
    *rows("gammaincinv gammainccinv chdtri stdtrit", (ORDER + 1, UNIT)),
    *rows("betainc betaincc betaincinv betainccinv", (ORDER, SHAPE, UNIT)),
    *rows("gdtr gdtrc fdtr fdtrc", (ORDER, SHAPE, POSITIVE)),
    *rows("jv yv iv kv kve hankel1 hankel2 hankel1e hankel2e", (ORDER, POSITIVE), (ORDER, COMPLEX)),
    *rows("jve yve ive", (ORDER, POSITIVE)),
    *of_integer_order("yn kn expn polygamma spherical_jn spherical_yn spherical_in spherical_kn"),
    Row("special.spherical_jn (derivative)", partial(special.spherical_jn, 2, derivative=True), [(REAL,)]),
    Row("special.jvp", partial(special.jvp, 1.5, n=2), [(POSITIVE,)]),
    Row("special.zeta", special.zeta, [(POSITIVE + 1,), (ORDER + 1, POSITIVE)]),
    Row("special.lambertw", special.lambertw, [(POSITIVE,), (COMPLEX, np.array(1))]),
    Row("special.hyp0f1", partial(special.hyp0f1, 1.5), [(REAL,)]),
    Row("special.hyp1f1", partial(special.hyp1f1, 0.7, 1.5), [(REAL,)]),
    Row("special.hyperu", partial(special.hyperu, 0.7, 1.5), [(POSITIVE,)]),
    Row("special.hyp2f1", partial(special.hyp2f1, 0.7, 1.5, 2.5), [(UNIT / 2,)]),
    Row("special.sinc", special.sinc, [(REAL,)]),
    Row("special.factorial", special.factorial, [(POSITIVE,)], [(np.arange(-1, 4),)]),
    Row("special.comb", special.comb, [(POSITIVE + 3, ORDER)], [(np.arange(4), np.array(2))]),
    Row("special.comb (repetition)", partial(special.comb, repetition=True), [(POSITIVE + 1, ORDER)]),
    Row("special.multigammaln", partial(special.multigammaln, d=3), [(POSITIVE + 1,)]),
    *(
        Row(
            f"special.{name} (axis={axis})",
            partial(getattr(special, name), axis=axis),
            [(REAL,)],
            [(REAL.astype(np.float32),), (np.eye(2, dtype=int),), (WITH_INFINITIES,), (1000 * REAL,)],
        )
        for name in ("logsumexp", "softmax", "log_softmax")
        for axis in (None, -1, (1, 0))
    ),
    Row("special.logsumexp", special.logsumexp, [(complexes(4),), (values(),)], [(np.zeros(0),)]),
    Row(
        "special.logsumexp (b)",
        lambda a, b: special.logsumexp(a, 1, b, keepdims=True),
        [(REAL, ORDER), (ORDER, POSITIVE)],
        [(WITH_INFINITIES, np.array([0.0, 1, 2])), (REAL, np.zeros(3)), (REAL, -ORDER)],
    ),
    Row(
        "special.logsumexp (sign)",
        lambda a, b: special.logsumexp(a, 0, b, return_sign=True),
        [(REAL, POSITIVE * [1, -1, 1] * [[-1], [0.3]])],
    ),
]

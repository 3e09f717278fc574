"""A drop-in for ``scipy.stats``, whose commonest distributions also take tensors.

>>> import tape
>>> from tape.scipy import stats
>>> print(f"{tape.grad(stats.norm.logcdf)(-40.0):.4f}")
40.0250
"""

from scipy import stats as _scipy

from tape.scipy._forwarding import rest_of
from tape.scipy.stats import _continuous, _discrete
from tape.scipy.stats._distribution import Univariate, stand_in
from tape.scipy.stats._multivariate import dirichlet as dirichlet
from tape.scipy.stats._multivariate import multivariate_normal as multivariate_normal

__all__ = list(_scipy.__all__)
__getattr__ = rest_of(_scipy, stand_in)

beta = Univariate(_scipy.beta, _continuous.Beta())
cauchy = Univariate(_scipy.cauchy, _continuous.Cauchy())
chi2 = Univariate(_scipy.chi2, _continuous.ChiSquared())
expon = Univariate(_scipy.expon, _continuous.Exponential())
f = Univariate(_scipy.f, _continuous.F())
gamma = Univariate(_scipy.gamma, _continuous.Gamma())
gumbel_l = Univariate(_scipy.gumbel_l, _continuous.LeftGumbel())
gumbel_r = Univariate(_scipy.gumbel_r, _continuous.RightGumbel())
halfnorm = Univariate(_scipy.halfnorm, _continuous.HalfNormal())
invgamma = Univariate(_scipy.invgamma, _continuous.InverseGamma())
laplace = Univariate(_scipy.laplace, _continuous.Laplace())
logistic = Univariate(_scipy.logistic, _continuous.Logistic())
lognorm = Univariate(_scipy.lognorm, _continuous.LogNormal())
norm = Univariate(_scipy.norm, _continuous.Normal())
pareto = Univariate(_scipy.pareto, _continuous.Pareto())
rayleigh = Univariate(_scipy.rayleigh, _continuous.Rayleigh())
t = Univariate(_scipy.t, _continuous.StudentT())
truncnorm = Univariate(_scipy.truncnorm, _continuous.TruncatedNormal())
uniform = Univariate(_scipy.uniform, _continuous.Uniform())
weibull_min = Univariate(_scipy.weibull_min, _continuous.Weibull())

bernoulli = Univariate(_scipy.bernoulli, _discrete.Bernoulli())
binom = Univariate(_scipy.binom, _discrete.Binomial())
geom = Univariate(_scipy.geom, _discrete.Geometric())
nbinom = Univariate(_scipy.nbinom, _discrete.NegativeBinomial())
poisson = Univariate(_scipy.poisson, _discrete.Poisson())

"""Programs in plain NumPy and SciPy. The tests differentiate them by changing nothing but the imports."""

import numpy as np
from scipy import special, stats


def kalman_likelihood(theta, observations):
    """A damped trend seen by two sensors, either of which may have missed a reading."""
    damping, level_noise, trend_noise, sensor_noise = theta
    transition = np.array([[1, 1], [0, damping]])
    process = np.diag([level_noise**2, trend_noise**2])
    sensors = np.array([[1.0, 0.0], [1.0, 0.5]])
    mean, covariance = np.zeros(2), 10 * np.eye(2)
    terms = np.zeros(len(observations))
    for t, y in enumerate(observations):
        mean = transition.dot(mean)
        covariance = transition @ covariance @ transition.T + process
        seen = ~np.isnan(y)
        if not seen.any():
            continue
        h = sensors[seen]
        innovation = y[seen] - h @ mean
        spread = h @ covariance @ h.T + sensor_noise**2 * np.identity(seen.sum())
        gain = covariance @ h.T @ np.linalg.inv(spread)
        mean += gain @ innovation
        covariance -= gain @ h @ covariance
        terms[t] = np.log(np.linalg.det(2 * np.pi * spread)) + innovation @ np.linalg.solve(
            spread, innovation
        )
    return -0.5 * terms.sum()


def censored_regression(theta, x, y, limit):
    """The Tobit model: a response at the limit is known only to be no higher."""
    beta, sigma = theta[:-1], np.exp(theta[-1])
    fitted = np.column_stack([np.ones(len(x)), x]).dot(beta)
    censored = y <= limit
    terms = np.empty_like(y)
    terms[censored] = stats.norm.logcdf((limit - fitted[censored]) / sigma)
    terms[~censored] = stats.norm.logpdf(y[~censored], loc=fitted[~censored], scale=sigma)
    return np.mean(terms)


def hmm_likelihood(theta, observations):
    """A left-to-right chain of three states, whose impossible moves have a log-probability of -inf."""
    stay, means = special.expit(theta[:2]), theta[2:]
    transitions = np.zeros((3, 3))
    for state in range(2):
        transitions[state, state : state + 2] = stay[state], 1 - stay[state]
    transitions[-1, -1] = 1
    with np.errstate(divide="ignore"):
        log_transitions, log_start = np.log(transitions), np.log([1, 0, 0])
    emissions = -0.5 * np.subtract.outer(observations, means) ** 2
    forward = np.full((len(observations), 3), -np.inf)
    forward[0] = log_start + emissions[0]
    for t in range(1, len(observations)):
        forward[t] = special.logsumexp(forward[t - 1][:, None] + log_transitions, axis=0) + emissions[t]
    return np.logaddexp.reduce(forward[-1])


def heat_misfit(conductivity, target):
    """Explicit steps of the heat equation, in two buffers that swap roles."""
    n = len(target)
    x, y = np.meshgrid(np.linspace(-1, 1, n), np.linspace(-1, 1, n), indexing="ij")
    u = np.exp(-4 * (x**2 + y**2))
    u[0, :] = 1
    new = u.copy()
    for _ in range(8):
        inner = u[1:-1, 1:-1]
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
        np.multiply(0.1 * conductivity, laplacian, out=new[1:-1, 1:-1])
        new[1:-1, 1:-1] += inner
        new[:, [0, -1]] = new[:, [1, -2]]
        u, new = new, u
    return np.trapezoid(np.trapezoid((u - target) ** 2)) + 0.01 * np.sum(np.hypot(*np.gradient(u)) ** 2)


def phase_misfit(phase, magnitudes):
    """The distance between measured magnitudes and the far field of a round aperture with this phase."""
    n = len(phase)
    rows, columns = np.ogrid[:n, :n]
    aperture = np.hypot(rows - n / 2, columns - n / 2) < n / 2
    field = np.zeros(magnitudes.shape, complex)
    field[:n, :n] = aperture * np.exp(1j * phase)
    far = np.fft.fftshift(np.fft.fft2(field, norm="ortho"))
    return np.linalg.norm(np.abs(far) - magnitudes) ** 2 + 0.1 * np.var(np.diff(phase, axis=0))

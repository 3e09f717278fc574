"""One small network through each interface that users call, at growing sizes: `python -m benchmarks.interfaces`.

It shows what an interface adds to the work, and whether anything grows faster than the work does. It ends with
the memory that `recompute_grad` saves.
"""

import statistics
import time
import tracemalloc

import numpy as np

import tape
import tape.numpy as tnp

BATCHES = (10, 1000, 10_000)
WIDTH = 32

kernel_tanh = tape.register_op("kernel_tanh", np.tanh)
tape.register_gradient("kernel_tanh")(lambda op, grad: [grad * (1 - op.outputs[0] ** 2)])


@tape.custom_gradient
def custom_tanh(x):
    y = np.tanh(x)
    return y, lambda grad: grad * (1 - y * y)


def loss(w, x, activation=np.tanh):
    return np.sum(activation(x @ w) ** 2)


def recurrence(w, x):
    return np.sum(tape.scan(lambda h, row: (np.tanh(h @ w + row), None), tnp.zeros(WIDTH), x)[0])


def filled(w, x):
    rows = tnp.zeros(x.shape)
    for i in range(1, len(x)):
        rows[i] = np.tanh(rows[i - 1] @ w + x[i])
    return np.sum(rows)


def interfaces(w, x):
    """Each interface as a function of no arguments."""
    weights, data, variable = tape.tensor(w), tape.tensor(x), tape.Variable(w)
    optimizer = tape.optim.Adam([variable])

    def on_a_tape():
        with tape.GradientTape() as t:
            value = loss(variable, data)
        return t.gradient(value, [variable])

    def step():
        optimizer.step(on_a_tape())

    def calling(f, *args):
        return lambda: f(*args)

    gradient = tape.grad(loss)
    return {
        "NumPy, forward only": calling(loss, w, x),
        "GradientTape": on_a_tape,
        "grad, of tensors": calling(gradient, weights, data),
        "grad, of ndarrays": calling(gradient, w, x),
        "grad, with custom_gradient": calling(gradient, weights, data, custom_tanh),
        "grad, with register_op": calling(gradient, weights, data, kernel_tanh),
        "jvp": calling(tape.jvp, lambda w: loss(w, data), (weights,), (weights,)),
        "hvp": calling(tape.hvp, lambda w: loss(w, data), (weights,), (weights,)),
        "jacobian, 32 rows": calling(tape.jacobian(lambda b: np.tanh(data + b).sum(0)), weights[0]),
        "vmap of grad": calling(tape.vmap(gradient, (None, 0)), weights, data),
        "Adam step": step,
        "grad, filling rows in a loop": calling(tape.grad(filled), weights, data),
        "grad of scan": calling(tape.grad(recurrence), weights, data),
        "function: grad, of tensors": calling(tape.function(gradient), weights, data),
        "function: grad, of ndarrays": calling(tape.function(gradient), w, x),
        "function: grad, with register_op": calling(tape.function(gradient), weights, data, kernel_tanh),
        "function: Adam step": tape.function(step),
        "function: grad of scan": calling(tape.function(tape.grad(recurrence)), weights, data),
    }


def microseconds(run, seconds=1.0):
    """The median of the later calls, since an eager step gets faster once it has recurred enough."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < 7 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[len(times) // 2 :])


def deep_network_peak(wrap):
    """The peak bytes of a gradient through 64 layers, in 8 segments that are each given to `wrap`."""
    weights = [tape.Variable(np.eye(64)) for _ in range(64)]

    def segment(h, layers):
        for w in layers:
            h = np.tanh(h @ w)
        return h

    h = tape.tensor(np.ones((2000, 64)))
    tracemalloc.start()
    with tape.GradientTape() as t:
        for start in range(0, 64, 8):
            h = wrap(segment)(h, weights[start : start + 8])
    t.gradient(h, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    rng = np.random.default_rng(0)
    columns = [interfaces(rng.normal(0, 0.1, (WIDTH, WIDTH)), rng.normal(size=(n, WIDTH))) for n in BATCHES]
    print("| Interface (µs) |", " | ".join(f"{n:,} rows" for n in BATCHES), "|")
    print("| --- |" + " ---: |" * len(BATCHES))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{microseconds(column[name]):,.1f}" for column in columns), "|")
    plain, recomputed = (deep_network_peak(wrap) / 2**20 for wrap in (lambda f: f, tape.recompute_grad))
    print(f"\nPeak memory of 64 layers: {plain:.0f} MB, and {recomputed:.0f} MB with recompute_grad.")


if __name__ == "__main__":
    main()

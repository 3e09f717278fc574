"""Train a small network on every device of one kind, in one process or in several.

    JAX_NUM_CPU_DEVICES=4 python examples/data_parallel.py
    python examples/data_parallel.py --devices gpu

To span processes or hosts, start the same command for each, with its own --process-id:

    python examples/data_parallel.py --coordinator 127.0.0.1:9876 --processes 2 --process-id 0
"""

import argparse

import jax
import numpy as np

import tape


def make_data(rng, count=1024):
    x = rng.normal(size=(count, 8)).astype(np.float32)
    return x, np.sin(x[:, :1] + x[:, 1:2] * x[:, 2:3])


def train(device, shard, steps, batch=64):
    """The weights after ``steps`` steps. Every process draws the same weights and the same batches."""
    rng = np.random.default_rng(0)
    x, y = make_data(rng)
    with tape.device(device):
        w1 = tape.Variable(rng.normal(size=(8, 32)) / 3, np.float32)
        b1 = tape.Variable(np.zeros(32), np.float32)
        w2 = tape.Variable(rng.normal(size=(32, 1)) / 6, np.float32)
    weights = [w1, b1, w2]
    optimizer = tape.optim.SGD(weights, lr=0.1)

    @tape.function
    def step(x, y):
        with tape.GradientTape() as t:
            loss = np.mean((np.tanh(x @ w1 + b1) @ w2 - y) ** 2)  # the mean over all devices
        optimizer.step(t.gradient(loss, weights))
        return loss

    for number in range(steps):
        rows = rng.integers(len(x), size=batch)
        loss = step(shard(x[rows]), shard(y[rows]))
        if number % 100 == 0 or number == steps - 1:
            print(f"step {number}: loss {loss:.4f}", flush=True)
    return [w.numpy() for w in weights]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--devices", default="jax:cpu", help="gpu, tpu or jax:cpu (the default)")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--save", metavar="FILE", help="process 0 writes the weights to this .npz file")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process-id", type=int, default=0)
    parser.add_argument("--timeout", type=int, default=60, help="seconds to wait for a silent process")
    args = parser.parse_args()

    if args.coordinator:  # this must come before anything uses a device
        jax.distributed.initialize(
            args.coordinator,
            args.processes,
            args.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=args.coordinator,
            heartbeat_timeout_seconds=args.timeout,
            shutdown_timeout_seconds=args.timeout,
        )
    parallel = tape.ParallelDevice(args.devices)
    print(f"training on {parallel.name}", flush=True)
    weights = train(parallel, parallel.shard, args.steps)
    if args.save and args.process_id == 0:
        np.savez(args.save, *weights)


if __name__ == "__main__":
    main()

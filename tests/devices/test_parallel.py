"""``ParallelDevice``, in one process and in two."""

import os
import runpy
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tape
from tests.op_table import values
from tests.support import assert_same

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "examples" / "data_parallel.py")
BATCH = values(8, 3)


@pytest.fixture
def parallel():
    return tape.ParallelDevice([f"jax:cpu:{i}" for i in range(4)])


def one_device_weights(steps):
    return runpy.run_path(EXAMPLE)["train"]("cpu", tape.tensor, steps)


def test_each_device_holds_its_rows(parallel):
    for source in (BATCH, tape.tensor(BATCH), tape.tensor(BATCH, device="jax:cpu:1")):
        y = np.tanh(parallel.shard(source)) * np.arange(3)
        assert [shard.data.shape for shard in y._data.buffer.addressable_shards] == [(2, 3)] * 4
        assert_same(parallel.gather(y), np.tanh(BATCH) * np.arange(3))
    assert tape.ParallelDevice("jax:cpu").name == parallel.name == y.device


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
@pytest.mark.parametrize("replicated", [True, False], ids=["replicated", "host"])
def test_gradients_are_reduced(parallel, wrap, replicated):
    def loss(w, x, rows):
        return np.mean(np.tanh(x @ w) ** 2) + np.sum(w[rows] * x)

    w, rows = values(3, 3), np.arange(8) % 3
    variable = tape.Variable(w, device=parallel if replicated else "cpu")
    f = wrap(lambda x, rows: tape.grad(loss)(variable, parallel.shard(x), parallel.shard(rows)))
    for i in range(4):
        gradient = f(BATCH + i, rows)
        assert gradient.device == variable.device
        assert_same(gradient, tape.grad(loss)(w, BATCH + i, rows))


def test_shard_and_gather_are_differentiable(parallel):
    assert_same(
        tape.grad(lambda x: np.sum(parallel.gather(parallel.shard(x) ** 2) * BATCH))(BATCH), 2 * BATCH**2
    )


def test_a_variable_stays_replicated(parallel):
    w = tape.Variable(BATCH, device=parallel)

    def step(x):
        with tape.GradientTape() as t:
            loss = np.sum(w * x)
        w.assign_sub(t.gradient(loss, w))

    for count, f in enumerate([step, *[tape.function(step)] * 4]):
        f(parallel.shard(BATCH))
        assert_same(w, -count * BATCH)


@pytest.mark.parametrize(
    "copy",
    [
        np.asarray,
        np.from_dlpack,
        tape.Tensor.numpy,
        lambda x: x.to_device("cpu"),
        lambda x: x.to_device("jax:cpu:0"),
    ],
)
def test_an_implicit_copy_raises(parallel, copy):
    with pytest.raises(tape.TapeError, match="gather"):
        copy(parallel.shard(BATCH) * 2)


def test_a_sharded_tensor_can_be_printed(parallel):
    x = parallel.shard(BATCH)
    assert "(8, 3)" in repr(x) and parallel.name in repr(x)


def test_bad_input(parallel):
    with pytest.raises(ValueError, match=r"7 does not divide among 4.*4 rows.*8"):
        parallel.shard(BATCH[:7])
    with pytest.raises(IndexError):
        parallel.shard(BATCH)[parallel.shard(np.arange(1, 9))]
    for use in (lambda: parallel.shard(1.0), lambda: parallel.gather(BATCH)):
        with pytest.raises(tape.TapeError):
            use()
    for devices in ([], ["jax:cpu:0"] * 2, ["cpu", "jax:cpu:0"], ["jax:cpu:7"], 2):
        with pytest.raises(tape.TapeError):
            tape.ParallelDevice(devices)


def test_the_example_trains_as_one_device_does(parallel):
    weights = runpy.run_path(EXAMPLE)["train"](parallel, parallel.shard, 20)
    assert_same(weights, one_device_weights(20))


# Gloo listens on the address of the host's name, and JAX has no setting for that.
ON_LOOPBACK = """
import functools, runpy, sys
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


DIFFERING = """
import jax, numpy as np, pytest, sys, tape
address, number = sys.argv[2], int(sys.argv[6])
jax.distributed.initialize(address, 2, number, cluster_detection_method="deactivate", coordinator_bind_address=address)
parallel = tape.ParallelDevice(["jax:cpu:0", "jax:cpu:1"])
with pytest.raises(tape.TapeError, match="different values"):
    tape.Variable(np.full(2, number), device=parallel)
with pytest.raises(tape.TapeError, match="belongs to process"):
    tape.tensor(1.0, device=f"jax:cpu:{1 - number}")
squares = parallel.shard(np.arange(4.0)) ** 2
assert parallel.gather(squares).tolist() == [0, 1, 4, 9]
assert squares.sum().to_device(f"jax:cpu:{number}").item() == 14
"""


@pytest.fixture
def start_pair(tmp_path):
    """Starts the example as two processes, which log to files, and ends them after the test."""
    processes = []

    def start(*arguments, script=EXAMPLE):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        environment = {key: value for key, value in os.environ.items() if "_proxy" not in key.lower()}
        environment.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1", PYTHONPATH=str(ROOT))
        for number in range(2):
            command = [
                sys.executable,
                "-c",
                ON_LOOPBACK,
                script,
                "--coordinator",
                address,
                "--processes",
                "2",
            ]
            with open(tmp_path / f"{number}.log", "w") as log:
                command += ["--process-id", str(number), *arguments]
                processes.append(
                    subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=tmp_path)
                )
        return processes

    yield start
    for process in processes:
        process.kill()
        process.wait(10)


def test_two_processes_get_the_weights_of_one(start_pair, tmp_path):
    pair = start_pair("--steps", "20", "--save", "weights.npz")
    assert [process.wait(90) for process in pair] == [0, 0], (tmp_path / "0.log").read_text()
    assert "parallel(jax:cpu:0, jax:cpu:1)" in (tmp_path / "1.log").read_text()
    with np.load(tmp_path / "weights.npz") as saved:
        assert_same(list(saved.values()), one_device_weights(20))


def test_two_processes_gather_and_check_their_variables(start_pair, tmp_path):
    (tmp_path / "script.py").write_text(DIFFERING)
    pair = start_pair(script="script.py")
    assert [process.wait(90) for process in pair] == [0, 0], (tmp_path / "0.log").read_text()


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_process_dies_the_other_fails(start_pair, tmp_path, victim):
    pair = start_pair("--steps", "100000000", "--timeout", "4")
    log, deadline = tmp_path / f"{1 - victim}.log", time.monotonic() + 90
    while "step 100:" not in log.read_text():
        assert time.monotonic() < deadline and pair[1 - victim].poll() is None, log.read_text()
        time.sleep(0.1)
    pair[victim].kill()
    assert pair[1 - victim].wait(60) != 0
    assert "error" in log.read_text().lower()

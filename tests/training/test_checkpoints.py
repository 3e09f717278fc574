import os
import signal
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tape
from tape import nn
from tape.recording import replays

VERSION_1 = Path(__file__).with_name("version_1.safetensors")
Pair = namedtuple("Pair", "left right")


@dataclass
class Progress:
    epoch: int = 0
    best: float = np.inf


class Net(nn.Module):
    def __init__(self, seed, device):
        self.weight = tape.Variable(np.random.default_rng(seed).normal(size=(3, 2)), "float32", device=device)
        self.statistics = Pair(
            *(tape.Variable(np.ones(3), "float32", False, device=device) for _ in range(2))
        )
        self.noise = tape.random.Generator(seed)

    def forward(self, x):
        y = nn.batch_norm(nn.linear(x, self.weight), *self.statistics, training=True)
        return nn.dropout(y, 0.3, generator=self.noise)


def new_run(seed, device="cpu"):
    net = Net(seed, device)
    optimizer = tape.optim.AdamW(net.trainable_variables, lr=0.1)
    return {"net": net, "optimizer": optimizer, "data": np.random.default_rng(seed), "progress": Progress()}


def train(run, epochs, wrap=lambda f: f):
    net, optimizer, progress = run["net"], run["optimizer"], run["progress"]

    @wrap
    def step(x):
        with tape.GradientTape() as t:
            loss = nn.cross_entropy(net(x), [0, 1, 2, 0])
        optimizer.step(t.gradient(loss, net.trainable_variables))
        return loss

    while progress.epoch < epochs:
        progress.best = min(progress.best, step(run["data"].random((4, 2), "float32")).item())
        optimizer.lr *= 0.9
        progress.epoch += 1
    return run


def assert_same_runs(a, b):
    assert a["progress"].epoch == b["progress"].epoch
    assert a["data"].random() == b["data"].random()
    for x, y in zip(*(run["net"].variables + run["optimizer"].variables for run in (a, b)), strict=True):
        if x.dtype.kind == "f":  # a compiled function's first calls run its Python, which rounds differently
            np.testing.assert_allclose(x.numpy(), y.numpy(), rtol=1e-4, atol=1e-6)
        else:
            np.testing.assert_array_equal(x.numpy(), y.numpy())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def test_a_resumed_run_equals_an_unbroken_one(path, mode):
    tape.save(path, train(new_run(0, mode.device), 4, mode.wrap))
    resumed = new_run(1, mode.device)
    tape.restore(path, resumed)
    assert resumed["net"].weight.device == mode.device
    assert_same_runs(train(resumed, 8, mode.wrap), train(new_run(0, mode.device), 8, mode.wrap))


def test_an_eager_run_resumes_bit_for_bit(path):
    run, end = train(new_run(0), 2), path.with_name("end")
    tape.save(path, run)
    tape.save(end, train(run, 5))
    tape.save(path, train(tape.restore(path, new_run(1)), 5))
    np.testing.assert_equal(tape.load(path), tape.load(end))


@pytest.mark.parametrize("new_process", [False, True])
def test_so_does_one_whose_backward_pass_turns_native(path, monkeypatch, new_process):
    monkeypatch.setattr(replays, "_WORK", 30)
    monkeypatch.setattr(replays, "_known", {})
    w, x = tape.Variable(np.full(20, 0.1)), np.random.default_rng(0).normal(size=(50, 20))

    def descend():
        for _ in range(10):
            with tape.GradientTape() as t:
                loss = np.sum(np.tanh(x @ w - 1) ** 2)
            w.assign_sub(0.01 * t.gradient(loss, w))
        assert any(known.replays.get(True) for known in replays._known.values())
        return w.numpy()

    descend()
    tape.save(path, w)
    unbroken = descend()
    if new_process:
        replays._known.clear()
    tape.restore(path, w)
    np.testing.assert_array_equal(descend(), unbroken)


def test_a_version_1_file_resumes():
    """The file holds ``train(new_run(0), 2)``. It must never be written again."""
    run, data = tape.restore(VERSION_1, new_run(1)), np.random.default_rng(0)
    data.random(16, "float32")
    assert run["data"].random() == data.random()
    assert (run["progress"].epoch, run["optimizer"].lr.item()) == (2, pytest.approx(0.081))
    assert run["net"].weight.numpy().tobytes() in VERSION_1.read_bytes()
    assert train(run, 3)["optimizer"].named_variables()["0.step"].item() == 3


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(8)[::-3],
        np.broadcast_to(np.float32(2), (2, 2)),
        np.arange(3, dtype=">i4"),
        np.array([[1 + 2j, 3j], [4, 5]]).T,
        np.array(1j),
        np.zeros((2, 0), complex),
        np.complex64([1j]),
        np.array([True, False]),
        np.float16(3),
    ],
)
def test_awkward_arrays_come_back(path, array):
    tape.save(path, {"array": array, "variable": tape.Variable(array)})
    for loaded in tape.load(path).values():
        np.testing.assert_array_equal(loaded, np.asarray(array, array.dtype.newbyteorder("=")), strict=True)
        assert loaded.flags.writeable


def test_the_file_is_plain_safetensors_with_dotted_keys(path):
    tape.save(path, {"a": [Pair(np.ones(2), None)], "b": Progress(3)})
    with safetensors.safe_open(path, "np") as file:
        assert file.keys() == ["a.0.left", "b.best", "b.epoch"]
        assert file.metadata() == {"tape.format_version": "1"}


def test_files_of_other_tools_load(path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    safetensors.numpy.save_file(
        {"fc.weight": np.ones(2, bfloat16), "fc.bias": np.ones(1)}, path, {"format": "pt"}
    )
    assert tape.load(path)["fc.weight"].dtype == bfloat16
    bias = tape.Variable([0.0])
    tape.restore(path, {"bias": bias}, prefix="fc", strict=False)
    assert bias.item() == 1


def test_numbers_arrays_and_tensors_are_restored_in_place(path):
    tape.save(path, [1, (True, np.float32(2)), np.ones(2), tape.tensor([3.0])])
    tree = [0, (False, np.float32(0)), np.zeros(2), tape.tensor([0.0])]
    returned = tape.restore(path, tree)
    assert (tree[0], tree[2].sum(), tree[3].item()) == (1, 2, 3)
    assert [(x, type(x)) for x in (returned[0], *returned[1])] == [(1, int), (True, bool), (2, np.float32)]


def test_a_prefix_restores_one_part(path):
    tape.save(path, {"w": np.ones(2), "w2": np.ones(3)})
    assert tape.restore(path, tape.Variable(np.zeros(2)), prefix="w").sum().item() == 2


@pytest.mark.parametrize("scheme", ["memory://", "file://"])
def test_a_url_goes_through_fsspec(path, scheme):
    fsspec = pytest.importorskip("fsspec")
    url = f"{scheme}{path.parent}/new/run.safetensors"
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        tape.load(url)
    for value in (1.0, 2.0):
        tape.save(url, value)
    assert tape.restore(url, 0.0) == 2
    system, folder = fsspec.url_to_fs(os.path.dirname(url))
    assert len(system.ls(folder)) == 1


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"a": 1.0}, "the file lacks 'b'"),
        ({"a": 1.0, "b": np.ones(2), "c": 1}, "the nest lacks 'c'"),
        ({"a": 1.0, "b": np.ones(3)}, r"'b' has shape \(3,\) in the file and \(2,\)"),
        ({"a": 1.0, "b": np.ones(2, "float32")}, "'b' has dtype float32 in the file and float64"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(path, saved, message):
    tape.save(path, saved)
    tree = {"a": tape.Variable(0.0), "b": tape.Variable(np.zeros(2))}
    with pytest.raises(tape.TapeError, match=message):
        tape.restore(path, tree)
    assert tree["a"].item() == tree["b"].sum().item() == 0


@pytest.mark.parametrize(
    ("target", "message"),
    [(np.broadcast_to(0.0, (2,)), "read-only"), (np.random.default_rng(0), "not the state of a PCG64")],
)
def test_a_target_that_cannot_be_written_changes_nothing(path, target, message):
    tape.save(path, [1.0, np.ones(2)])
    first = tape.Variable(0.0)
    with pytest.raises(tape.TapeError, match=message):
        tape.restore(path, [first, target])
    assert first.item() == 0


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_truncated_file_is_refused(path, length):
    tape.save(path, [np.ones(100)])
    path.write_bytes(path.read_bytes()[:length])
    w = tape.Variable(np.zeros(100))
    with pytest.raises(tape.TapeError, match=r"run\.safetensors' is truncated"):
        tape.restore(path, [w])
    assert w.sum().item() == 0


def test_a_newer_version_is_refused(path):
    safetensors.numpy.save_file({"value": np.ones(1)}, path, {"tape.format_version": "2"})
    with pytest.raises(tape.TapeError, match="format version 2"):
        tape.restore(path, np.zeros(1))


@pytest.mark.parametrize(
    ("tree", "message"),
    [({"name": "text"}, "'name' is a str"), ({"a.b": 1, "a": {"b": 2}}, "'a.b' is taken")],
)
def test_a_nest_that_cannot_be_saved_leaves_the_old_file(path, tree, message):
    tape.save(path, 1)
    with pytest.raises(tape.TapeError, match=message):
        tape.save(path, tree)
    assert tape.load(path) == {"value": 1}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")
def test_a_save_keeps_links_and_permissions(path):
    tape.save(path, 1)
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    tape.save(link, 2)
    assert (tape.load(path), path.stat().st_mode & 0o777) == ({"value": 2}, 0o640)


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX limits")
@pytest.mark.parametrize("killed", [True, False])
def test_a_kill_or_a_full_disk_during_a_save_leaves_the_old_file(path, killed):
    """The system itself stops the child process once its file passes a size limit."""
    tape.save(path, np.arange(3))
    script = f"""
import resource, signal, sys, numpy, tape.checkpoints
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
try:
    tape.save(sys.argv[1], numpy.ones(10**6))
except OSError:
    sys.exit(7)
"""
    child = subprocess.run([sys.executable, "-c", script, path], cwd=Path(tape.__file__).parents[1])
    assert child.returncode == (-signal.SIGXFSZ if killed else 7)
    np.testing.assert_array_equal(tape.load(path)["value"], np.arange(3))
    assert killed or list(path.parent.iterdir()) == [path]

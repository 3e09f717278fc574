"""Each library behind one small interface. A library is imported when its engine is made, and no sooner."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import optree

Function = Callable[..., Any]


class Engine:
    """What a row may use. Transforms have JAX's signatures, except that `hvp(f)` is a function of (x, v)."""

    library: str
    special_module: str
    xp: ModuleType
    value_and_grad: Function
    grad: Function
    jacobian: Function
    hessian: Function
    vmap: Function
    wait: Function | None = None  # blocks on a result; None where calls are synchronous

    def __init__(self, compiled: bool, device: str) -> None:
        self.compiled = compiled
        self.device = device
        # "gpu:1" and "jax:cpu:1" are Tape's names; a peer runs on the same hardware.
        self.platform, _, index = device.removeprefix("jax:").partition(":")
        self.index = int(index or 0)
        self.module = importlib.import_module(self.library)
        self.set_up()

    def set_up(self) -> None:
        """Configure the library, and fill in `xp` and the transforms."""
        raise NotImplementedError

    def take_transforms(self, source: Any, *names: str) -> None:
        for name in names:
            setattr(self, name, getattr(source, name))

    @property
    def special(self) -> ModuleType:
        """The counterpart of `scipy.special`."""
        return importlib.import_module(self.special_module)

    def array(self, x: np.ndarray) -> Any:
        """`x` in the engine's own type, on its device."""
        return x

    def watch(self, params: Any) -> None:
        """Mark parameters ahead of `gradient_step`, for a library that needs it."""

    def numpy(self, x: Any) -> np.ndarray:
        return np.asarray(x)

    def jit(self, f: Function) -> Function:
        raise NotImplementedError

    def compile(self, f: Function) -> Function:
        """`f` compiled if this engine is a compiled one, and otherwise `f` itself."""
        return self.jit(f) if self.compiled else f

    def gradient_step(self, loss: Function) -> Function:
        """The usual fast way to get the value of `loss(params, *data)` and its gradient."""
        return self.compile(self.value_and_grad(loss))

    def hvp(self, f: Function) -> Function:
        return lambda x, v: self.grad(lambda x: self.xp.sum(self.grad(f)(x) * v))(x)

    def scan(self, f: Function, carry: Any, xs: Any) -> tuple[Any, Any]:
        ys = []
        for x in xs:
            carry, y = f(carry, x)
            ys.append(y)
        return carry, self.xp.stack(ys)


class Tape(Engine):
    library = "tape"
    special_module = "tape.scipy.special"

    def set_up(self) -> None:
        self.xp = importlib.import_module("tape.numpy")
        if self.device != "cpu":
            self.wait = importlib.import_module("tape.placement").wait

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)  # the transforms

    def array(self, x: np.ndarray) -> Any:
        return self.module.tensor(x, device=self.device)

    def jit(self, f: Function) -> Function:
        return self.module.function(f)

    def hvp(self, f: Function) -> Function:
        hvp = self.module.hvp
        return lambda x, v: hvp(f, (x,), (v,))

    def scan(self, f: Function, carry: Any, xs: Any) -> tuple[Any, Any]:
        return self.module.scan(f, carry, xs)


class Torch(Engine):
    library = "torch"
    special_module = "torch.special"

    def set_up(self) -> None:
        torch = self.module
        self.xp = importlib.import_module("benchmarks.torch_numpy")
        self.take_transforms(torch.func, "grad", "hessian", "vmap")
        self.jacobian = torch.func.jacrev
        self.target = torch.device({"gpu": "cuda"}.get(self.platform, self.platform), self.index)
        if self.platform == "gpu":
            self.wait = lambda _: torch.cuda.synchronize(self.target)

    def array(self, x: np.ndarray) -> Any:
        return self.module.tensor(x, device=self.target)

    def watch(self, params: Any) -> None:
        for leaf in optree.tree_leaves(params):
            leaf.requires_grad_()

    def numpy(self, x: Any) -> np.ndarray:
        return x.numpy(force=True)

    def jit(self, f: Function) -> Function:
        return self.module.compile(f, dynamic=False)

    def gradient_step(self, loss: Function) -> Function:
        # Faster than torch.func.grad. Compiling the forward pass compiles its backward pass too.
        forward, backward = self.compile(loss), self.module.autograd.grad

        def step(params: Any, *data: Any) -> tuple[Any, Any]:
            value = forward(params, *data)
            return value, backward(value, params)

        return step


class Jax(Engine):
    library = "jax"
    special_module = "jax.scipy.special"

    def set_up(self) -> None:
        jax = self.module
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_default_matmul_precision", "highest")  # what the other engines compute
        self.xp = jax.numpy
        self.take_transforms(jax, "value_and_grad", "grad", "jacobian", "hessian", "vmap", "jit")
        self.target = jax.devices(self.platform)[self.index]
        self.wait = jax.block_until_ready

    def array(self, x: np.ndarray) -> Any:
        return self.module.device_put(x, self.target).block_until_ready()

    def hvp(self, f: Function) -> Function:
        return lambda x, v: self.module.jvp(self.grad(f), (x,), (v,))[1]

    def scan(self, f: Function, carry: Any, xs: Any) -> tuple[Any, Any]:
        return self.module.lax.scan(f, carry, xs)


class SynchronousJax(Jax):
    """JAX with its CPU calls kept on the caller's thread: much faster on some rows, and slower on others."""

    def set_up(self) -> None:
        self.module.config.update("jax_cpu_enable_async_dispatch", False)
        super().set_up()


class Autograd(Engine):
    library = "autograd"
    special_module = "autograd.scipy.special"

    def set_up(self) -> None:
        if self.platform != "cpu":
            raise NotImplementedError("autograd runs only on the CPU")
        self.xp = importlib.import_module("autograd.numpy")
        self.take_transforms(self.module, "value_and_grad", "grad", "jacobian", "hessian")


class TensorFlow(Engine):
    library = special_module = "tensorflow"

    def set_up(self) -> None:
        tf = self.module
        self.xp = tf.experimental.numpy
        self.xp.experimental_enable_numpy_behavior()
        self.xp.linalg = tf.linalg
        if self.platform == "cpu":
            tf.config.set_visible_devices([], "GPU")
        else:
            self.wait = lambda _: tf.test.experimental.sync_devices()

    def array(self, x: np.ndarray) -> Any:
        with self.module.device(f"{self.platform}:{self.index}"):
            return self.module.identity(x)

    def jit(self, f: Function) -> Function:
        return self.module.function(f, autograph=False)

    def grad(self, loss: Function) -> Function:
        return lambda *args: self.value_and_grad(loss)(*args)[1]

    def value_and_grad(self, loss: Function) -> Function:
        tf = self.module

        def step(params: Any, *data: Any) -> tuple[Any, Any]:
            with tf.GradientTape() as recording:
                recording.watch(params)
                value = loss(params, *data)
            return value, tf.nest.map_structure(tf.convert_to_tensor, recording.gradient(value, params))

        return step


# Name -> its class, and whether it compiles.
ENGINES: dict[str, tuple[type[Engine], bool]] = {
    "tape": (Tape, False),
    "tape.function": (Tape, True),
    "torch": (Torch, False),
    "autograd": (Autograd, False),
    "jax": (Jax, False),
    "jax.jit": (Jax, True),
    "jax.jit.sync": (SynchronousJax, True),
    "torch.compile": (Torch, True),
    "tf.function": (TensorFlow, True),
}


def is_peer(name: str) -> bool:
    return ENGINES[name][0] is not Tape


def installed_engines() -> list[str]:
    return [name for name, (kind, _) in ENGINES.items() if importlib.util.find_spec(kind.library)]

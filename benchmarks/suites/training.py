"""Whole training steps: forward pass, backward pass and update, with each library's own layers."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from benchmarks.suite import Suite, normal

suite = Suite(engines=["tape", "tape.function", "torch", "jax.jit", "jax.jit.sync", "torch.compile"])
weights = partial(normal, dtype=np.float32)


def jax_layers(jax):
    """PyTorch's functions, as far as these rows use them, on JAX's own."""
    jnp, lax = jax.numpy, jax.lax

    def conv2d(x, w, b, stride=1, padding=0):
        # XLA's CPU convolutions want channels last. It cancels the transposes between layers.
        x, w = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0)
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(x, w, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=layout)
        return (y + b).transpose(0, 3, 1, 2)

    def max_pool2d(x, n):
        window = (1, n, n, 1)
        y = lax.reduce_window(x.transpose(0, 2, 3, 1), -np.inf, lax.max, window, window, "VALID")
        return y.transpose(0, 3, 1, 2)

    def attention(q, k, v, is_causal):
        mask = np.tri(q.shape[-2], dtype=bool) | (not is_causal)
        return jax.nn.softmax(jnp.where(mask, q @ k.mT * q.shape[-1] ** -0.5, -np.inf)) @ v

    return SimpleNamespace(
        conv2d=conv2d,
        max_pool2d=max_pool2d,
        scaled_dot_product_attention=attention,
        relu=jax.nn.relu,
        gelu=partial(jax.nn.gelu, approximate=False),
        linear=lambda x, w, b=0: x @ w.T + b,
        embedding=lambda rows, table: table[rows],
        layer_norm=lambda x, shape, w, b: jax.nn.standardize(x, epsilon=1e-5) * w + b,
        cross_entropy=lambda x, y: -jnp.mean(jax.nn.log_softmax(x)[np.arange(len(y)), y]),
    )


def tape_step(engine, loss, params):
    tape = engine.module
    params = [tape.Variable(p, device=engine.device) for p in params]
    optimizer = tape.optim.AdamW(params)

    def step(*data):
        with tape.GradientTape() as t:
            value = loss(tape.nn, params, *data)
        optimizer.step(t.gradient(value, params))
        return value

    return engine.compile(step)


def torch_step(engine, loss, params):
    torch = engine.module
    params = [engine.array(p).requires_grad_() for p in params]
    optimizer = torch.optim.AdamW(params, fused=engine.compiled or None)  # faster than compiling the update
    forward = engine.compile(partial(loss, torch.nn.functional, params))

    def step(*data):
        optimizer.zero_grad()
        value = forward(*data)
        value.backward()
        optimizer.step()
        return value

    return step


def jax_step(engine, loss, params):
    jax, jnp = engine.module, engine.xp

    def adamw(t, g, p, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p * (1 - 1e-5) - 1e-3 * m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v

    def pure(t, state, *data):
        value, grads = jax.value_and_grad(partial(loss, jax_layers(jax)))([s[0] for s in state], *data)
        return value, t + 1, [adamw(t, g, *s) for g, s in zip(grads, state)]

    pure = jax.jit(pure, donate_argnums=1) if engine.compiled else pure
    held = [jnp.float32(1), [tuple(map(engine.array, (p, 0 * p, 0 * p))) for p in params]]

    def step(*data):
        value, *held[:] = pure(*held, *data)
        return value

    return step


def train(engine, loss, params):
    """An AdamW step on `loss(functions, params, *data)`. The loss that it returns shows earlier updates."""
    return {"tape": tape_step, "torch": torch_step, "jax": jax_step}[engine.library](engine, loss, params)


def layer(rng, outputs, *inputs):
    return [weights(rng, outputs, *inputs, scale=np.prod(inputs) ** -0.5), weights(rng, outputs, scale=0.1)]


def convnet_loss(nn, params, images, labels):
    x = images
    for w, b in zip(params[:-2:2], params[1:-2:2]):
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, w, b, padding=1)), 2)
    return nn.cross_entropy(nn.linear(x.reshape(len(x), -1), *params[-2:]), labels)


def add_convnet(name, batch, side, *channels):
    """3 x 3 convolutions, each followed by ReLU and 2 x 2 pooling, and then a dense layer."""

    def build(engine):
        rng = np.random.default_rng(1)
        params = [p for m, n in zip(channels, channels[1:]) for p in layer(rng, n, m, 3, 3)]  # noqa: RUF007
        features = channels[-1] * (side >> len(channels) - 1) ** 2
        return train(engine, convnet_loss, params + layer(rng, 10, features))

    inputs = lambda rng: (weights(rng, batch, channels[0], side, side), rng.integers(10, size=batch))
    suite.program(inputs, name)(build)


def gpt_loss(heads, nn, params, tokens, targets):
    take = lambda count, remaining=iter(params): [next(remaining) for _ in range(count)]  # noqa: B008
    table, positions = take(2)
    x = nn.embedding(tokens, table) + positions
    batch, length, width = x.shape
    for _ in range(len(params) // 12):
        mixed = nn.linear(nn.layer_norm(x, (width,), *take(2)), *take(2))
        split = mixed.reshape(batch, length, 3, heads, -1).swapaxes(1, 3)
        seen = nn.scaled_dot_product_attention(*(split[:, :, i] for i in range(3)), is_causal=True)
        x = x + nn.linear(seen.swapaxes(1, 2).reshape(batch, length, width), *take(2))
        x = x + nn.linear(nn.gelu(nn.linear(nn.layer_norm(x, (width,), *take(2)), *take(2))), *take(2))
    logits = nn.linear(nn.layer_norm(x, (width,), *take(2)), table)
    return nn.cross_entropy(logits.reshape(batch * length, -1), targets.reshape(-1))


def add_gpt(name, batch, length, width, heads, blocks, vocabulary):
    """GPT-2's architecture, with the embedding shared by the output layer."""

    def build(engine):
        rng = np.random.default_rng(1)
        norm = [np.ones(width, np.float32), np.zeros(width, np.float32)]
        params = [weights(rng, vocabulary, width, scale=0.02), weights(rng, length, width, scale=0.02)]
        for _ in range(blocks):
            params += norm + layer(rng, 3 * width, width) + layer(rng, width, width)
            params += norm + layer(rng, 4 * width, width) + layer(rng, width, 4 * width)
        return train(engine, partial(gpt_loss, heads), params + norm)

    suite.program(lambda rng: tuple(rng.integers(vocabulary, size=(2, batch, length))), name)(build)


add_convnet("convnet", 64, 28, 1, 16, 32)
add_convnet("convnet_wide", 32, 32, 3, 32, 64, 64)
add_gpt("gpt", batch=8, length=64, width=64, heads=4, blocks=2, vocabulary=256)
add_gpt("gpt_wide", batch=8, length=128, width=128, heads=4, blocks=4, vocabulary=512)


@suite.program(lambda rng: (rng.integers(1_000_000, size=256), weights(rng, 256, 64)))
def embedding(engine):
    """An SGD step on 256 rows of a 1,000,000 x 64 table. The peers are told that the gradient is sparse."""
    library, start = engine.module, np.ones((1_000_000, 64), np.float32)
    error = lambda found, targets: ((found - targets) ** 2).sum()
    if engine.library == "jax":
        held = [engine.array(start)]

        @partial(library.jit, donate_argnums=0)
        def pure(table, rows, targets):
            value, gradient = library.value_and_grad(error)(table[rows], targets)
            return value, table.at[rows].add(-0.01 * gradient)

        def step(rows, targets):
            value, held[0] = pure(held[0], rows, targets)
            return value

        return step
    if engine.library == "torch":
        table = engine.array(start).requires_grad_()
        optimizer = library.optim.SGD([table], lr=0.01)

        def step(rows, targets):
            optimizer.zero_grad()
            value = error(library.nn.functional.embedding(rows, table, sparse=True), targets)
            value.backward()
            optimizer.step()
            return value

        return step
    table = library.Variable(start, device=engine.device)
    optimizer = library.optim.SGD([table], lr=0.01)

    def step(rows, targets):
        with library.GradientTape() as t:
            value = error(library.nn.embedding(rows, table), targets)
        optimizer.step(t.gradient(value, [table]))
        return value

    return engine.compile(step)

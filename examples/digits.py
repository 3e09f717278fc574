"""Train a small network to read scikit-learn's 8x8 handwritten digits."""

import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import tape

HIDDEN, BATCH, EPOCHS = 128, 32, 40

digits = load_digits()
images = (digits.data / 16).astype(np.float32)
train_x, test_x, train_y, test_y = train_test_split(
    images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
)

rng = np.random.default_rng(0)
w1 = tape.Variable(rng.normal(0, 64**-0.5, (64, HIDDEN)), np.float32)
b1 = tape.Variable(np.zeros(HIDDEN), np.float32)
w2 = tape.Variable(rng.normal(0, HIDDEN**-0.5, (HIDDEN, 10)), np.float32)
b2 = tape.Variable(np.zeros(10), np.float32)
parameters = [w1, b1, w2, b2]
optimizer = tape.optim.Adam(parameters)


def scores(x):
    return np.maximum(x @ w1 + b1, 0) @ w2 + b2


def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels])


@tape.function  # forward pass, backward pass and update become one call into native code
def step(x, y):
    with tape.GradientTape() as t:
        loss = cross_entropy(scores(x), y)
    optimizer.step(t.gradient(loss, parameters))
    return loss


start = time.perf_counter()
for epoch in (progress := trange(EPOCHS, unit="epoch")):
    optimizer.lr = 0.01 * (1 - epoch / EPOCHS)
    batches = rng.permutation(len(train_x))[: len(train_x) // BATCH * BATCH].reshape(-1, BATCH)
    losses = [step(train_x[batch], train_y[batch]).item() for batch in batches]
    progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)

accuracy = np.mean(scores(test_x).numpy().argmax(axis=1) == test_y)
print(f"Accuracy on {len(test_y)} held-out images: {accuracy:.1%} ({time.perf_counter() - start:.1f} s)")

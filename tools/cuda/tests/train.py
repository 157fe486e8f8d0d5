# SPDX-License-Identifier: MIT
"""Trains a small network with tinygrad, on the device that DEV names. Prints each step's loss."""

import numpy as np
from tinygrad import nn
from tinygrad.engine.jit import TinyJit
from tinygrad.helpers import Context
from tinygrad.tensor import Tensor

STEPS = 30

random = np.random.default_rng(1)
images = random.standard_normal((32, 1, 8, 8), dtype=np.float32)
labels = Tensor(images.reshape(32, 4, 16).sum(2).argmax(1).astype(np.int32))
shapes = [(4, 1, 3, 3), (36, 4)]
weights = [Tensor(random.standard_normal(shape, dtype=np.float32) / 4) for shape in shapes]
optimizer = nn.optim.Adam(weights, lr=0.05)


# From its third call on, this is a launch of one CUDA graph.
@TinyJit
def step(x: Tensor) -> Tensor:
    optimizer.zero_grad()
    pooled = x.conv2d(weights[0]).relu().max_pool2d()
    assert isinstance(pooled, Tensor)
    scores = pooled.flatten(1) @ weights[1]
    loss = scores.sparse_categorical_crossentropy(labels).backward()
    return loss.realize(*optimizer.schedule_step())


with Context(TRAINING=1):
    for _ in range(STEPS):
        print(step(Tensor(images).realize()).item())

# SPDX-License-Identifier: MIT
"""Running out of memory is an error, after which the session goes on.

Each test runs in a child process, which an abort ends, and whose address space can be limited.
"""

import contextlib
import gc
import multiprocessing
import resource
from pathlib import Path

import numpy as np
import pytest
import support
from graphs import Graph
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

REFUSAL = r"vnpu: .*cannot allocate \d+ bytes: .*out of memory"
X = np.ones((1, 1, 2), np.float32)


@contextlib.contextmanager
def little_memory():
    """Leaves the process 64 MiB more than it has."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + (64 << 20), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def in_a_child(body):
    child = multiprocessing.get_context("fork").Process(target=body)
    child.start()
    child.join()
    assert child.exitcode == 0


def shape(g, *extents):
    return g.op("Concat", *extents, axis=0)


GROWING = {
    "an output": lambda g, x, n: g.op("Expand", x, shape(g, n, [1, 2])),
    "working memory": lambda g, x, n: g.op(
        "ReduceMax", g.op("Exp", g.op("Tile", x, shape(g, n, [1, 1])))
    ),
    "the indices of a pad": lambda g, x, n: g.op("Pad", x, shape(g, [0] * 5, n), mode="edge"),
    "the places of a resize": lambda g, x, n: g.op("Resize", x, None, None, shape(g, [1, 1], n)),
    "the commands of a recurrence": lambda g, x, n: g.op(
        "RNN",
        g.op("Expand", x, shape(g, n, [1, 2])),
        X,
        X[..., :1],
        hidden_size=1,
    ),
}


@pytest.mark.parametrize("what", GROWING)
def test_a_run(what):
    g = Graph()
    model = g.model(y=GROWING[what](g, g.input("x", np.float32, X.shape), g.input("n", "i8", [1])))
    small = {"x": X, "n": np.array([3])}

    def body():
        session = support.on_device(model, optimize=False)
        with little_memory(), pytest.raises(Fail, match=REFUSAL):
            session.run(None, {"x": X, "n": np.array([500_000_000])})
        (expected,) = support.on_cpu(model).run(None, small)
        support.assert_same(session.run(None, small)[0], expected)

    in_a_child(body)


def test_a_new_session():
    g = Graph()
    model = g.model(y=g.op("Relu", g.input("x", np.float32, X.shape)))

    def body():
        # With no session left, the next one makes a new chip.
        gc.collect()
        with little_memory(), pytest.raises(Fail, match=REFUSAL):
            support.on_device(model)
        support.assert_same(support.on_device(model).run(None, {"x": X})[0], X)

    in_a_child(body)

# SPDX-License-Identifier: MIT
"""The steps of a decoder need no lowering, and give what a lowering of each would."""

import numpy as np
import onnxruntime as ort
import pytest
import support
from graphs import Graph

RANDOM = np.random.default_rng(0)


@pytest.fixture
def lowerings(capfd):
    """Gives a function that runs a model with each of some inputs, and counts the lowerings."""

    def count(model, all_feeds):
        options = support.one_thread(optimize=False)
        options.log_severity_level = 1
        options.add_provider_for_devices(support.devices()[:1], {})
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        device = ort.InferenceSession(model, options, enable_fallback=False)
        cpu = support.on_cpu(model, optimize=False)
        for feeds in all_feeds:
            for actual, expected in zip(device.run(None, feeds), cpu.run(None, feeds), strict=True):
                support.assert_same(actual, expected, 1e-4, 1e-4)
        return capfd.readouterr().err.count("vnpu has lowered")

    return count


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def test_attention_that_is_spelled_out(lowerings):
    g = Graph()
    past, x = g.input("past", np.float32, [1, 2, "n", 8]), g.input("x", np.float32, [1, 2, 1, 8])
    cache = g.op("Concat", past, x, axis=2)
    before, now = (g.op("Gather", g.op("Shape", it), np.array(2)) for it in (past, cache))
    ages = g.op("Sub", before, g.op("Range", np.array(0), now, np.array(1)))
    mask = g.op("Where", g.op("Less", ages, np.array(50)), 0.0, -1e9)
    scores = g.op("MatMul", x, g.op("Transpose", cache, perm=[0, 1, 3, 2]))
    y = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask)), cache)
    steps = ({"past": noise(1, 2, n, 8), "x": noise(1, 2, 1, 8)} for n in range(20, 1100))
    assert lowerings(g.model(y=y, cache=cache), steps) == 4


def test_grouped_queries(lowerings):
    g = Graph()
    past = [g.input(name, np.float32, [1, 2, "n", 16]) for name in "kv"]
    mask = g.input("mask", np.int32, [1, "total"])
    last = g.op("Sub", g.op("ReduceSum", mask, [1], keepdims=0), np.int32(1))
    total = g.op("Cast", g.op("Gather", g.op("Shape", mask), np.array(1)), to=6)
    operands = [g.input("x", np.float32, [1, 1, 160]), None, None, *past, last, total]
    attributes = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1}
    tables = [noise(999, 8), noise(999, 8)]
    y, k, v = g.ops("com.microsoft.GroupQueryAttention", 3, *operands, *tables, **attributes)

    def feeds(n):
        past = {name: noise(1, 2, n, 16) for name in "kv"}
        return {"x": noise(1, 1, 160), "mask": np.ones((1, n + 1), np.int32), **past}

    assert lowerings(g.model(y=y, k2=k, v2=v), map(feeds, [*range(30, 600), 40, 41])) == 2


TABLE = np.zeros(60, np.int64)
TABLE[25:28] = 1


@pytest.mark.parametrize(
    "formula",
    [
        lambda g, n: g.op("Cast", g.op("Equal", n, [27]), to=7),
        lambda g, n: g.op("Where", g.op("Equal", n, [27]), [5], n),
        lambda g, n: g.op("Cast", g.op("Cast", g.op("Sub", n, [27]), to=9), to=7),
        lambda g, n: g.op("Gather", TABLE, n),
        lambda g, n: g.op("Gather", TABLE, g.op("Concat", n, n, axis=0)),
        lambda g, n: g.op("Add", g.op("Slice", TABLE, n, g.op("Add", n, [1])), [1]),
        lambda g, n: g.op("Add", g.op("Slice", TABLE, [0], g.op("Add", n, [1]), [0], n), [1]),
        lambda g, n: g.op("Shape", g.op("Slice", "x", [22], g.op("Sub", [50], n))),
        lambda g, n: g.op("Slice", TABLE[:8], g.op("Sub", n, [30]), g.op("Sub", n, [27])),
        lambda g, n: g.op("Mod", n, [16]),
        lambda g, n: g.op("Div", n, [7]),
        lambda g, n: g.op("Div", [700], n),
        lambda g, n: g.op("Mul", n, n),
        lambda g, n: g.op("Min", g.op("Max", n, [25]), [30]),
        lambda g, n: g.op("Max", g.op("Sub", [1], g.op("Abs", g.op("Sub", n, [27]))), [0]),
    ],
)
def test_sizes_that_are_on_no_line(lowerings, formula):
    g = Graph()
    model = g.model(y=formula(g, g.op("Shape", g.input("x", np.float32, ["n"]))))
    lowerings(model, ({"x": noise(n)} for n in range(20, 40)))

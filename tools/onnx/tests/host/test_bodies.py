# SPDX-License-Identifier: MIT
"""ONNX Runtime runs Loop and Scan itself, and the device the nodes in their bodies."""

import numpy as np
import onnx.parser
import pytest
import support

RANDOM = np.random.default_rng(0)
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'

# It goes on while the state is small. One value that it carries grows, and it has a scan output.
LOOP = """
loop (float[2, 8] x, float[8, 8] w, int64 most) => (float[2, 8] y, float[?, 8] all, float[?, 2] z) {
    factor = Abs (w)
    start = Abs (x)
    go = Constant <value = bool {1}> ()
    y, all, z = Loop (most, go, start, start) <body = step
        (int64 i, bool on, float[2, 8] state, float[?, 8] past)
        => (bool more, float[2, 8] next, float[?, 8] present, float[2] sums) {
            product = MatMul (state, factor)
            count = Cast <to = 1> (i)
            next = Add (product, count)
            present = Concat <axis = 0> (past, next)
            axes = Constant <value = int64[1] {1}> ()
            sums = ReduceSum <keepdims = 0> (next, axes)
            peak = ReduceMax <keepdims = 0> (next)
            limit = Constant <value = float {1e6}> ()
            more = Less (peak, limit)
        }>
}
"""

SCAN = """
scan (float[n, 2, 8] x, float[8, 8] w, float[2, 8] first) => (float[2, 8] y, float[n, 2, 8] z) {
    factor = Neg (w)
    last, all = Scan (first, x) <num_scan_inputs = 1, body = step
        (float[2, 8] state, float[2, 8] row) => (float[2, 8] next, float[2, 8] shown) {
            product = MatMul (state, factor)
            sum = Add (product, row)
            next = Tanh (sum)
            shown = Mul (next, row)
        }>
    y = Relu (last)
    z = Relu (all)
}
"""


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def products(monkeypatch, capfd):
    """Gives a function that checks a run, and counts the products that the device did in it."""
    monkeypatch.setenv("VNPU_PROFILE", "1")

    def count(text, **feeds):
        model = onnx.parser.parse_model(HEADER + text).SerializeToString()
        device, cpu = support.on_device(model, cpu=True), support.on_cpu(model)
        left = {it for on_device, ops in support.placement(device) if not on_device for it in ops}
        assert left <= set(support.devices()[0].ep_metadata["control_flow"].split(","))
        for actual, expected in zip(device.run(None, feeds), cpu.run(None, feeds), strict=True):
            support.assert_same(actual, expected)
        return capfd.readouterr().err.count(" MatMul {")

    return count


def test_a_loop_ends_by_its_count_or_by_its_condition(products):
    x, w = noise(2, 8), np.full((8, 8), 1.25, np.float32)
    for most, steps in [(1, 1), (3, 3), (100, 7)]:
        assert products(LOOP, x=x / 2, w=w, most=np.array(most)) == steps


@pytest.mark.parametrize("steps", [1, 20])
def test_a_scan(products, steps):
    assert products(SCAN, x=noise(steps, 2, 8), w=noise(8, 8) / 4, first=noise(2, 8)) == steps

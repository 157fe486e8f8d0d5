# SPDX-License-Identifier: MIT
"""Nodes at the edges of their types and of the chip's limits. Each is exactly right, or refused."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
import support
from graphs import Graph
from numpy import inf, nan
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from support import Array

I32_MAX, I64_MAX, F32_MAX = 2**31 - 1, 2**63 - 1, float(np.finfo(np.float32).max)
# The least integer that a float32 cannot hold.
ODD = 2**24 + 1


def f16(values: Any) -> Array:
    """An array of float16."""
    return np.array(values, np.float16)


def f32(values: Any) -> Array:
    """An array of float32."""
    return np.array(values, np.float32)


def i32(values: Any) -> Array:
    """An array of int32."""
    return np.array(values, np.int32)


def i64(values: Any) -> Array:
    """An array of int64."""
    return np.array(values, np.int64)


class Node:
    """One node with its operands."""

    def __init__(self, operator: str, *operands: Array | None, **attributes: Any) -> None:
        self.operator, self.operands, self.attributes = operator, operands, attributes

    def model(self, constants: bool = False) -> tuple[bytes, support.Feeds]:
        """The model and its inputs. With `constants`, only the first operand is an input."""
        graph, feeds = Graph(), {}
        operands: list[Any] = list(self.operands)
        for index, x in enumerate(self.operands[:1] if constants else self.operands):
            if x is not None:
                operands[index] = graph.input(f"x{index}", x.dtype, x.shape)
                feeds[f"x{index}"] = x
        return graph.model(y=graph.op(self.operator, *operands, **self.attributes)), feeds


def run(model: bytes, feeds: support.Feeds) -> Array:
    """The one output of a model that runs wholly on the device, as it is written."""
    return np.asarray(support.on_device(model, optimize=False).run(None, feeds)[0])


NO_ZERO = np.array(0, np.uint8)
CASES: list[tuple[Node, Any]] = [
    (Node("Pow", i64([7]), f32(11)), [1977326743]),
    (Node("Pow", i32([123456789]), f32(1)), [123456789]),
    (
        Node("Pow", i64([ODD**2, ODD**2 - 1, 2, -3]), f32([0.5, 0.5, -1, 21])),
        [ODD, ODD - 1, 0, -(3**21)],
    ),
    (Node("Pow", f32([-1, -1, 1]), i64([ODD, ODD + 1, ODD])), [-1, 1, 1]),
    (Node("Range", i64(2**60), i64(2**60 + 5), i64(1)), [2**60 + i for i in range(5)]),
    (Node("Range", i64(I64_MAX), i64(-I64_MAX), i64(-I64_MAX + 1)), [I64_MAX, 1, 2 - I64_MAX]),
    (Node("Range", f32(2**24), f32(2**24 + 4), f32(1)), [2**24] * 4),
    (Node("Mean", f16([40000]), f16([40000])), [40000]),
    (Node("Sum", f16([40000]), f16([40000]), f16([-40000])), [40000]),
    (Node("DequantizeLinear", i32([ODD]), f32(1), i32(ODD - 1)), [1]),
    (Node("ReduceSum", i32([I32_MAX, 5])), [I32_MAX]),
    (Node("ReduceProd", i32([2**30, 2**30, -(2**30)])), [-I32_MAX - 1]),
    (Node("ReduceMean", f32([])), [0]),
    (Node("Cast", f32([300, -1]), to=2), [44, 255]),
    (Node("Clip", f32([inf, -inf]), f32(0)), [F32_MAX, 0]),
    (Node("Clip", f32([1, 2]), f32(nan), f32(nan)), [1, 2]),
    (Node("Slice", f32([0, 1, 2]), i64([-1]), i64([I64_MAX]), i64([0]), i64([-1])), [2, 1, 0]),
    (Node("Slice", f32([0, 1, 2]), i32([-1]), i32([I32_MAX]), i32([0]), i32([-1])), [2, 1, 0]),
    (Node("MaxPool", f32([[[1, nan, 3]]]), kernel_shape=[2]), [1, 3]),
    (Node("MaxPool", f32([[[1, 2]]]), kernel_shape=[3], strides=[2]), [2]),
    (Node("GlobalMaxPool", f32([[[1, nan, 3]]])), [3]),
    (Node("AveragePool", f32([[[1]]]), kernel_shape=[2], dilations=[2], pads=[1, 1]), [0]),
    (
        Node("Resize", f32(range(20)), None, None, i64([6]), nearest_mode="round_prefer_ceil"),
        [1, 5, 8, 11, 15, 18],
    ),
    (Node("Resize", f32(range(4000)), None, f32([300])), np.arange(4000).repeat(300)),
    (
        Node(
            "Resize",
            f32(range(5)),
            None,
            f32([1.1]),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
        [0, 1, 2, 3, 4],
    ),
    (
        Node(
            "QLinearConv",
            np.full([1, 259, 1], 255, np.uint8),
            *(f32(1), NO_ZERO, np.full([1, 259, 1], 255, np.uint8), f32(1), NO_ZERO),
            *(f32(1), NO_ZERO, i32([1 - 259 * 255 * 255])),
        ),
        [1],
    ),
]


@pytest.mark.parametrize(("node", "right"), CASES, ids=[node.operator for node, _ in CASES])
def test_the_answer_is_the_cpu_providers(node: Node, right: Any) -> None:
    for constants in [False, True]:
        model, feeds = node.model(constants)
        (expected,) = support.on_cpu(model, optimize=False).run(None, feeds)
        np.testing.assert_array_equal(expected.ravel(), right)
        np.testing.assert_array_equal(run(model, feeds), expected, strict=True)


@pytest.mark.parametrize(
    ("a", "c", "alpha", "beta", "right"),
    [
        (i32(ODD), 1, 2.0, 1.0, 2 * ODD + 1),
        (i32(3 * ODD), 3, 0.5, 0.5, (3 * ODD + 3) // 2),
        (i64(1), 2**60 + 1, -1.0, 3.0, 3 * 2**60 + 2),
    ],
)
def test_gemm_of_integers(a: Array, c: int, alpha: float, beta: float, right: int) -> None:
    """The CPU provider has none."""
    operands = (np.full([1, 1], value, a.dtype) for value in [a, 1, c])
    assert run(*Node("Gemm", *operands, alpha=alpha, beta=beta).model()).item() == right


def test_a_product_of_integers_needs_no_room_for_all_its_terms(
    capfd: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    a, b = np.random.default_rng(0).integers(-ODD, ODD, [2, 170, 170])
    monkeypatch.setenv("VNPU_PROFILE", "1")
    np.testing.assert_array_equal(run(*Node("MatMul", a, b).model()), a @ b)
    assert capfd.readouterr().err.count("Reduce") == 2


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_dividing_an_integer_by_zero_is_an_error(operator: str) -> None:
    model, feeds = Node(operator, i64([7, 7]), i64([2, 0])).model()
    session = support.on_device(model)
    with pytest.raises(Fail, match=f"vnpu: {operator} .*: an integer is divided by zero"):
        session.run(None, feeds)
    feeds["x1"] = i64([2, 5])
    support.assert_same(session.run(None, feeds)[0], support.on_cpu(model).run(None, feeds)[0])


@pytest.mark.parametrize("product", ["Conv", "MatMul", "Gemm"])
def test_a_division_after_a_product_is_exact(product: str) -> None:
    shape = [4, 1, 1] if product == "Conv" else [4, 1]
    graph = Graph()
    y = graph.op(product, graph.input("x", np.float32, shape), f32(1).reshape([1] * len(shape)))
    model = graph.model(y=graph.op("Floor", graph.op("Div", y, 41.0)))
    x = f32([41, 82, 123, 164]).reshape(shape)
    assert run(model, {"x": x}).ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(("power", "right"), [(2.0, [-1, 1]), (2.0000003, [nan, nan])])
def test_a_spelled_out_normalisation_keeps_its_meaning(power: float, right: list[float]) -> None:
    graph = Graph()
    x = graph.input("x", np.float32, [2])
    centred = graph.op("Sub", x, graph.op("ReduceMean", x, [-1]))
    variance = graph.op("ReduceMean", graph.op("Pow", centred, power), [-1])
    y = graph.op("Div", centred, graph.op("Sqrt", graph.op("Add", variance, 0.0)))
    np.testing.assert_array_equal(run(graph.model(y=y), {"x": f32([-41, 41])}), right)


def test_a_fused_clip_has_the_default_bound() -> None:
    graph = Graph()
    y = graph.op("Clip", graph.op("MatMul", graph.input("x", np.float32, [1, 1]), f32([[1]])), 0.0)
    assert run(graph.model(y=y), {"x": f32([[inf]])}).item() == F32_MAX


IMAGE = f32([[[1, 2, 3, 4, 5]]])
REFUSED = [
    (Node("ReduceL2", i32([ODD])), "would round the integers"),
    (Node("ReduceLogSum", i64([ODD])), "would round the integers"),
    (Node("ReduceLogSumExp", i32([ODD])), "would round the integers"),
    (Node("Gemm", i64([[1]]), i64([[1]]), alpha=0.5), "cannot scale integers"),
    (Node("Conv", IMAGE, f32([[[1]]]), strides=[2**24]), "takes strides from 1 to 16777215"),
    (Node("MaxPool", IMAGE, kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"), "auto_pad"),
    (Node("Pad", IMAGE, i64([1] * 6), mode="mirror"), 'the mode "mirror" is not supported'),
    (Node("Resize", IMAGE, None, f32([1, 1, 2]), nearest_mode="up"), 'nearest_mode "up"'),
    (Node("Expand", f32(1), i64([2**16, 2**16])), "more than 2147483647 elements"),
]


@pytest.mark.parametrize(("node", "reason"), REFUSED, ids=[node.operator for node, _ in REFUSED])
def test_what_would_be_wrong_or_fail_is_refused(node: Node, reason: str, tmp_path: Path) -> None:
    report = tmp_path / "report"
    with pytest.raises(Fail):
        support.on_device(node.model(constants=True)[0], optimize=False, report=str(report))
    assert reason in report.read_text()

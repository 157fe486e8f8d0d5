# SPDX-License-Identifier: MIT
"""Seeded random graphs, against the CPU provider, where the node cases are thin or absent."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import support
from graphs import Graph, Operand

SEEDS = 60
INTEGERS = [np.int8, np.uint8, np.int32, np.int64]


class Case(Graph):
    """A graph with random operands."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.feeds: support.Feeds = {}

    def number(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
        return int(self.random.integers(low, high + 1))

    def numbers(self, count: int, low: int, high: int) -> list[int]:
        """Several of those."""
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *choices: Any) -> Any:
        """One of the choices."""
        return choices[self.number(0, len(choices) - 1)]

    def values(self, shape: Sequence[int], dtype: Any = np.float32) -> support.Array:
        """Normal floats, or small integers."""
        if np.dtype(dtype).kind in "iu":
            return np.asarray(self.random.integers(-128, 128, shape)).astype(dtype)
        return np.asarray(self.random.standard_normal(shape)).astype(dtype)

    def feed(self, array: support.Array) -> str:
        """An input with this value, whose extents the model does not know."""
        name = self.input(f"x{len(self.feeds)}", array.dtype, [None] * array.ndim)
        self.feeds[name] = array
        return name

    def tensor(self, shape: Sequence[int], dtype: Any = np.float32) -> str:
        """A random input. Some reach their user transposed in memory."""
        if len(shape) < 2 or self.pick(0, 1):
            return self.feed(self.values(shape, dtype))
        order = self.random.permutation(len(shape))
        stored = self.feed(self.values([shape[d] for d in order], dtype))
        return self.op("Transpose", stored, perm=np.argsort(order).tolist())

    def weight(self, shape: Sequence[int], dtype: Any = np.float32) -> Operand:
        """A random constant, or else an input."""
        return self.values(shape, dtype) if self.pick(0, 1, 1) else self.tensor(shape, dtype)

    def thinned(self, shape: Sequence[int]) -> list[int]:
        """A shape that broadcasts to `shape`."""
        return [self.pick(1, extent, extent) for extent in shape][self.number(0, len(shape)) :]

    def tail(self, x: str, shape: Sequence[int]) -> str:
        """Random steps of the kinds that fuse into a product."""
        for _ in range(self.number(0, 4)):
            step = self.pick("Add", "Add", "Mul", "Div", "Relu", "Tanh", "Clip")
            if step in ("Add", "Mul"):
                other = self.weight(self.thinned([2, *shape]))
                x = self.op(step, *self.pick((x, other), (other, x)))
            else:
                x = self.op(step, x, *{"Div": [3.0], "Clip": [-1.0, 2.0]}.get(step, []))
        return x

    def window(self, rank: int) -> tuple[list[int], dict[str, Any]]:
        """The extents of an image, and the attributes of a window that fits in it."""
        kernel, dilations = self.numbers(rank, 1, 3), self.numbers(rank, 1, 2)
        image = [(k - 1) * d + self.number(2, 7) for k, d in zip(kernel, dilations, strict=True)]
        attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": self.numbers(rank, 1, 3)}
        if self.number(0, 3):
            pads = [self.number(0, k - 1) for k in kernel * 2]
            return image, attributes | {"dilations": dilations, "pads": pads}
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
        return image, attributes | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}


MAKERS: list[Callable[[Case], Any]] = []
maker = MAKERS.append


@maker
def matmul(c: Case) -> Any:
    m, k, n = (c.pick(1, 2, 7, 33, 70, 130) for _ in range(3))
    batch = c.numbers(c.number(0, 5), 1, 3)
    left = c.pick([k], *[[*c.thinned(batch), m, k]] * 5)
    right = c.pick([k], [k, n], [k, n], [*c.thinned(batch), k, n])
    shape = np.matmul(np.zeros(left), np.zeros(right)).shape
    return c.tail(c.op("MatMul", c.tensor(left), c.weight(right)), shape)


@maker
def gemm(c: Case) -> Any:
    m, k, n = c.numbers(3, 1, 80)
    flip_a, flip_b = c.numbers(2, 0, 1)
    a, b = c.tensor([k, m] if flip_a else [m, k]), c.weight([n, k] if flip_b else [k, n])
    addend = c.weight(c.thinned([m, n])) if c.number(0, 3) else None
    alpha, beta = c.pick(1.0, -0.5), c.pick(1.0, 0.0, 2.5)
    y = c.op("Gemm", a, b, addend, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta)
    return c.tail(y, [m, n])


@maker
def convolution(c: Case) -> Any:
    image, attributes = c.window(c.number(1, 3))
    groups = c.pick(1, 1, 2, 5)
    inputs, outputs = c.pick((1, 1), (1, 2), (3, 70), (17, 9))
    x = c.tensor([c.number(1, 2), groups * inputs, *image])
    weights = c.weight([groups * outputs, inputs, *attributes["kernel_shape"]])
    bias = c.weight([groups * outputs]) if c.pick(0, 1) else None
    y = c.op("Conv", x, weights, bias, group=groups, **attributes)
    return c.tail(y, [groups * outputs] + [1] * len(image))


@maker
def transposed_convolution(c: Case) -> Any:
    image, attributes = c.window(c.number(1, 3))
    groups, inputs, outputs = c.pick(1, 3), c.number(1, 5), c.pick(1, 4, 20)
    if "pads" in attributes:
        attributes["output_padding"] = [c.number(0, s - 1) for s in attributes["strides"]]
    x = c.tensor([c.number(1, 2), groups * inputs, *image])
    weights = c.weight([groups * inputs, outputs, *attributes["kernel_shape"]])
    bias = c.weight([groups * outputs])
    return c.op("ConvTranspose", x, weights, bias, group=groups, **attributes)


@maker
def pooling(c: Case) -> Any:
    image, attributes = c.window(c.number(1, 3))
    operator = c.pick("MaxPool", "AveragePool", "LpPool")
    flags = ["ceil_mode"] * (operator != "LpPool" and "pads" in attributes)
    flags += ["count_include_pad"] * (operator == "AveragePool")
    if flags:
        attributes[c.pick(*flags)] = c.pick(0, 1)
    return c.op(operator, c.tensor([c.number(1, 2), c.pick(1, 3, 20), *image]), **attributes)


@maker
def resize(c: Case) -> Any:
    x, mode = c.tensor([1, 2, *c.numbers(2, 3, 9)]), c.pick("nearest", "linear", "cubic")
    how = c.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    scales = np.array([1, 1, c.pick(0.5, 1.5, 2), c.pick(0.75, 2, 3)], np.float32)
    target = c.pick([c.feed(scales)], [scales], [None, [1, 2, *c.numbers(2, 1, 12)]])
    return c.op("Resize", x, None, *target, mode=mode, coordinate_transformation_mode=how)


@maker
def resize_by_odd_amounts(c: Case) -> Any:
    """With ties, and with axes that keep their extent or are cropped."""
    shape, mode = c.numbers(2, 1, 21), c.pick("nearest", "nearest", "linear", "cubic")
    how = c.pick("half_pixel", "half_pixel_symmetric", "asymmetric", "tf_crop_and_resize")
    attributes = {"mode": mode, "coordinate_transformation_mode": how, "extrapolation_value": 9.0}
    if mode == "nearest":
        attributes["nearest_mode"] = c.pick("round_prefer_floor", "round_prefer_ceil", "ceil")
    else:
        attributes["antialias"] = c.pick(0, 1)
    region = np.array([c.pick(0, 0.2, -0.3), 0, c.pick(1, 0.7), 1.3], np.float32)
    scales = np.array([c.pick(1, 1.01, 1.1, 1.5, 10 / 3) for _ in shape], np.float32)
    target = c.pick([scales], [None, [c.pick(extent, c.number(1, 25)) for extent in shape]])
    return c.op("Resize", c.tensor(shape), region, *target, **attributes)


@maker
def windows_with_gaps(c: Case) -> Any:
    """Where the stride is longer than the kernel, padding to the same size would be negative."""
    kernel = c.number(1, 3)
    x = c.tensor([1, 2, c.number(1, 12)])
    window = {"kernel_shape": [kernel], "strides": [kernel + c.number(1, 3)]}
    attributes: dict[str, Any] = window | {"auto_pad": c.pick("SAME_UPPER", "SAME_LOWER")}
    return c.pick(
        c.op("ConvTranspose", x, c.weight([2, 3, kernel]), **attributes),
        c.op("LpPool", x, **attributes),
    )


@maker
def integers_to_powers(c: Case) -> Any:
    """Perfect squares too, whose roots must not fall just short."""
    bases = c.random.integers(1, 1000, 50) ** c.pick(1, 2) * c.pick(1, 1, 0)
    exponents = np.array([c.pick(0.5, 1.5, 2, 0, 1e-9, 2.4 * c.random.random()) for _ in bases])
    return c.op("Pow", c.feed(bases), c.feed(exponents.astype(c.pick(np.float32, np.float16))))


@maker
def integer_products(c: Case) -> Any:
    # Without VNNI the CPU provider saturates the sums of unsigned times signed bytes.
    dtype = np.uint8
    if c.pick(0, 1):
        m, k, n = c.numbers(3, 1, 90)
        a, b = c.tensor([2, m, k], dtype), c.weight([k, n], dtype)
        y = c.op("MatMulInteger", a, b, c.weight([], dtype), c.weight(c.pick([], [n]), dtype))
        return c.pick(y, c.op("Mul", c.op("Cast", y, to=1), c.weight([n])))
    image, attributes = c.window(2)
    groups, inputs, outputs = c.pick(1, 2), c.number(1, 9), c.pick(1, 40)
    x = c.tensor([1, groups * inputs, *image], dtype)
    weights = c.weight([groups * outputs, inputs, *attributes["kernel_shape"]], dtype)
    zeros = c.weight([], dtype), c.weight([], dtype)
    return c.op("ConvInteger", x, weights, *zeros, group=groups, **attributes)


@maker
def quantized_convolution(c: Case) -> Any:
    image, attributes = c.window(2)
    inputs, outputs = c.number(1, 9), c.pick(1, 40)
    x = c.tensor([1, inputs, *image], np.uint8)
    weights = c.values([outputs, inputs, *attributes["kernel_shape"]], np.int8) // 2
    scales = np.abs(c.values(c.pick([], [outputs]))) / 99
    operands: list[Operand] = [
        x,
        0.02,
        np.uint8(121),
        weights,
        scales,
        np.zeros(scales.shape, np.int8),
    ]
    bias = c.values([outputs], np.int32)
    return c.op("QLinearConv", *operands, 0.11, np.uint8(90), bias, **attributes)


@maker
def quantization(c: Case) -> Any:
    shape, axis = c.numbers(3, 2, 9), c.number(0, 2)
    dtype, block = c.pick(np.int8, np.uint8, np.int16), c.pick(0, 0, 2)
    blocks = [-(-extent // 2) if d == axis else extent for d, extent in enumerate(shape)]
    each = blocks if block else c.pick([], [shape[axis]])
    scale, zero = np.abs(c.values(each)) / 50 + np.float32(0.001), c.values(each, dtype)
    q = c.op("QuantizeLinear", c.tensor(shape), scale, zero, axis=axis, block_size=block)
    return c.pick(q, c.op("DequantizeLinear", q, scale, zero, axis=axis, block_size=block))


@maker
def scatter_and_gather(c: Case) -> Any:
    shape, dtype = c.numbers(c.number(1, 4), 1, 6), c.pick(np.float32, np.int32, np.int64)
    x, reduction = c.tensor(shape, dtype), c.pick("none", "add", "mul", "min", "max")
    if c.pick(0, 1):
        axis = c.number(0, len(shape) - 1)
        some = [c.number(1, 7 if d == axis else extent) for d, extent in enumerate(shape)]
        indices = c.feed(c.random.integers(-shape[axis], shape[axis], some))
        updates = c.tensor(some, dtype)
        x = c.op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
        return c.pick(x, c.op(c.pick("Gather", "GatherElements"), x, indices, axis=axis))
    depth, some = c.number(1, len(shape)), c.numbers(c.number(0, 2), 1, 3)
    bounds = np.array(shape[:depth])
    indices = c.feed(c.random.integers(-bounds, bounds, [*some, depth]))
    x = c.op("ScatterND", x, indices, c.tensor(some + shape[depth:], dtype), reduction=reduction)
    return c.pick(x, c.op("GatherND", x, indices))


@maker
def broadcasting(c: Case) -> Any:
    shape, dtype = c.numbers(c.number(0, 9), 1, 3), c.pick(np.float32, np.float16, *INTEGERS)
    a, b = c.tensor(c.thinned(shape), dtype), c.weight(c.thinned(shape), dtype)
    return c.op(c.pick("Add", "Sub", "Mul", "Min", "Max", "Less", "GreaterOrEqual"), a, b)


@maker
def casts(c: Case) -> Any:
    """Of constants too, which lowering converts by itself."""
    source = c.pick(np.float32, np.float16, np.uint16, np.uint32, np.uint64, bool, *INTEGERS)
    values = c.values([9], source)
    if values.dtype.kind == "f":
        values = np.abs(values) * c.pick(0, 1, 30)
    target = c.pick(1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 13)
    constant, computed = c.op("Cast", values, to=target), c.op("Cast", c.feed(values), to=target)
    return c.op("Concat", constant, computed, axis=0)


@maker
def einstein_sum(c: Case) -> Any:
    extents = dict(zip("abcde", c.numbers(5, 1, 4), strict=True))
    terms = ["".join(c.random.choice(list(extents), c.number(1, 4))) for _ in range(c.number(1, 3))]
    used = sorted(set("".join(terms)))
    result = "".join(c.random.permutation(used)[: c.number(0, len(used))])
    inputs = [c.tensor([extents[label] for label in term]) for term in terms]
    return c.op("Einsum", *inputs, equation=",".join(terms) + c.pick("", f"->{result}"))


@maker
def chain_of_views(c: Case) -> Any:
    array = c.values(c.numbers(c.number(1, 4), 1, 6))
    x = c.feed(array)
    for _ in range(6):
        step, axis = c.number(0, 4), c.number(0, array.ndim - 1)
        if step == 0:
            order = c.random.permutation(array.ndim).tolist()
            x, array = c.op("Transpose", x, perm=order), array.transpose(order)
        elif step == 1:
            stride = c.pick(-2, -1, 1, 2)
            start, end = (0, 99) if stride > 0 else (-1, -99)
            x = c.op("Slice", x, [start], [end], [axis], c.feed(np.array([stride])))
            array = array.take(np.arange(array.shape[axis])[::stride], axis)
        elif step == 2:
            first = c.pick(*(d for d in range(1, 13) if array.size % d == 0))
            array = array.reshape(c.pick([first, -1], [-1, 1, first], [-1]))
            x = c.op("Reshape", x, list(array.shape))
        elif step == 3:
            array = np.broadcast_to(array, [2, *array.shape])
            x = c.op("Expand", x, list(array.shape))
        else:
            pads = c.numbers(2, 0, array.shape[axis] - 1)
            x = c.op("Pad", x, pads, None, [axis], mode=c.pick("constant", "edge", "reflect"))
            array = np.pad(array, [pads if d == axis else [0, 0] for d in range(array.ndim)])
    return c.pick(x, c.op("Softmax", x, axis=0), c.op("CumSum", x, np.int64(-1)))


@maker
def reduction(c: Case) -> Any:
    shape = c.numbers(c.number(1, 8), 1, 3)
    axes = c.random.permutation(len(shape))[: c.number(1, len(shape))]
    operator = "Reduce" + c.pick("Sum", "Mean", "Min", "Max", "L1", "L2", "LogSumExp")
    return c.op(operator, c.tensor(shape), c.pick(axes, c.feed(axes)), keepdims=c.pick(0, 1))


@maker
def empty_tensors(c: Case) -> Any:
    shape, axis = c.numbers(3, 1, 4), c.number(0, 2)
    shape[axis] = 0
    x, full = c.tensor(shape), c.tensor([extent or 2 for extent in shape])
    return c.pick(
        c.op("Add", x, c.tensor(c.thinned(shape))),
        c.op("Concat", x, full, x, axis=axis),
        c.op("MatMul", x, c.tensor([shape[2], 3])),
        c.op("ReduceSum", x, [c.number(0, 2)]),
        c.op("Softmax", x),
        c.op("Conv", c.tensor([0, 2, 4]), c.weight([3, 2, 2])),
        c.op("Tile", x, [2, 1, 2]),
        c.op("Gather", full, c.feed(np.zeros([0, 2], np.int64)), axis=axis),
        c.op("Slice", full, [1], [1], [axis]),
    )


@maker
def nan_and_infinity(c: Case) -> Any:
    special = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 3e38, -2.5], np.float32)
    a, b = (c.feed(c.random.choice(special, [6, 6])) for _ in range(2))
    unary = "Abs Ceil Erf Exp Floor IsInf IsNaN Log Neg Reciprocal Round Sigmoid Sqrt Tanh Relu"
    binary = "Add Sub Mul Div Pow Min Max Equal Less GreaterOrEqual"
    return c.pick(c.op(c.pick(*unary.split()), a), c.op(c.pick(*binary.split()), a, b))


@maker
def spelled_out_formulas(c: Case) -> Any:
    """Near misses too, which fusion must leave alone."""
    x = c.tensor([3, 5, 5])
    if c.pick(0, 1):
        gate = c.op("Add", c.op("Erf", c.op("Div", x, c.pick(2**0.5, 1.5))), 1.0)
        return c.op("Mul", c.op("Mul", c.pick(x, c.tensor([5])), gate), c.pick(0.5, 0.5, 0.4))
    centred = c.op("Sub", x, c.op("ReduceMean", x, [c.pick(-1, 2, 1)]))
    variance = c.op("ReduceMean", c.op("Pow", centred, 2.0), [c.pick(-1, 2, 1)])
    normal = c.op("Div", centred, c.op("Sqrt", c.op("Add", variance, c.pick(1e-5, 0.3))))
    return c.tail(normal, [3, 5, 5])


def prune(case: Case, output: str) -> None:
    """Drops the nodes that a maker wrote for choices that it did not take."""
    needed = {output}
    for node in reversed(list(case.nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
        else:
            case.nodes.remove(node)


@pytest.mark.parametrize("make", MAKERS, ids=lambda make: make.__name__)
def test_against_the_cpu(make: Callable[[Case], Any]) -> None:
    for seed in range(SEEDS):
        case = Case(seed)
        output = make(case)
        prune(case, output)
        model = case.model(y=output)
        try:
            (expected,) = support.on_cpu(model, optimize=False).run(None, case.feeds)
            (actual,) = support.on_device(model, optimize=False).run(None, case.feeds)
            support.assert_same(actual, expected, 1e-4, 1e-4)
        except Exception as error:
            shapes = {name: array.shape for name, array in case.feeds.items()}
            error.add_note(f"seed {seed}: {[node.op_type for node in case.nodes]} on {shapes}")
            raise


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "operator", ["MatMul", "Conv", "Add", "Div", "Softmax", "ReduceSum", "Erf"]
)
def test_narrow_floats_are_rounded_once(operator: str, dtype: Any) -> None:
    """The CPU provider lacks most of these, so it computes in float32."""
    case, shape = Case(0), [3, 3, 20, 20]
    count = 2 if operator in ("MatMul", "Conv", "Add", "Div") else 1
    operands = [case.values(shape, dtype) for _ in range(count)]
    results = []
    for session, element in [(support.on_device, dtype), (support.on_cpu, np.float32)]:
        graph = Graph(opset=22)
        rest = [operand.astype(element) for operand in operands[1:]]
        model = graph.model(y=graph.op(operator, graph.input("x", element, shape), *rest))
        results += support.run(session(model), {"x": operands[0].astype(element)})
    support.assert_same(results[0], results[1].astype(dtype), atol=1e-4)


def test_signed_bytes_are_multiplied_exactly() -> None:
    for seed in range(SEEDS):
        case = Case(seed)
        (m, k, n), types = case.numbers(3, 1, 99), [case.pick(np.int8, np.uint8), np.int8]
        a, a_zero = case.values([m, k], types[0]), case.values([m], types[0])
        b, b_zero = case.values([k, n], types[1]), case.values([n], types[1])
        model = case.model(y=case.op("MatMulInteger", case.feed(a), b, a_zero, b_zero))
        expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
        support.assert_same(support.on_device(model).run(None, case.feeds)[0], expected)

# SPDX-License-Identifier: MIT
"""Operators that take many commands, in forms that ONNX's own cases leave out, beside the CPU."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import support
from graphs import Graph

RANDOM = np.random.default_rng(0)
MS = "com.microsoft."


def noise(*shape, scale=1.0):
    return scale * RANDOM.standard_normal(shape, np.float32)


def bytes_of(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def i32(values):
    return np.array(values, np.int32)


def build(operator, operands, attributes, outputs=(0,), inputs=(0,)):
    """A model of one node, in which the operands at `inputs` are inputs, and what to feed it."""
    graph, feeds, operands = Graph(24), {}, list(operands)
    for index in (it for it in inputs if operands[it] is not None):
        feeds[f"x{index}"] = x = np.asarray(operands[index])
        operands[index] = graph.input(f"x{index}", x.dtype, x.shape)
    names = graph.ops(operator, max(outputs) + 1, *operands, **attributes)
    for index in set(range(len(names))) - set(outputs):
        graph.nodes[-1].output[index] = ""
    return graph.model(**{f"y{index}": names[index] for index in outputs}), feeds


def check(operator, *operands, outputs=(0,), inputs=(0,), tolerance=2e-5, **attributes):
    model, feeds = build(operator, operands, attributes, outputs, inputs)
    actual = support.on_device(model, optimize=False).run(None, feeds)
    expected = support.on_cpu(model, optimize=False).run(None, feeds)
    for own, other in zip(actual, expected, strict=True):
        support.assert_same(own, other, tolerance, tolerance)
    return actual


@pytest.mark.parametrize("name", ["Acos", "Acosh", "Asin", "Asinh", "Atanh", "Cosh", "Sinh"])
def test_trigonometry_at_every_magnitude(name):
    edges = [0, 1, 1 - 2**-24, 1 + 2**-23, 88.5, 89.3, 89.5, 3e38, np.inf, np.nan]
    x = np.concatenate([np.logspace(-30, 30, 600), np.linspace(0, 25, 500), edges]).astype("f")
    x = np.concatenate([x, -x])
    model, feeds = build(name, [x], {})
    with np.errstate(all="ignore"):
        function = name.lower() if name in ("Cosh", "Sinh") else f"arc{name[1:]}"
        expected = getattr(np, function)(x.astype(float)).astype("f")
    support.assert_same(support.on_device(model).run(None, feeds)[0], expected, 1e-6, 0)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i4", "i8"])
@pytest.mark.parametrize(("length", "k"), [(1, 1), (5, 5), (37, 0), (37, 6), (3000, 50)])
def test_top_k(dtype, length, k):
    x = RANDOM.integers(-20, 20, (2, length, 3)).astype(dtype)
    if dtype == "i8":
        x += RANDOM.integers(-2, 2, x.shape) << 61
    for largest in (0, 1):
        check("TopK", x, [k], axis=1, largest=largest, outputs=(0, 1), tolerance=0)


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (3, 4, 50)])
def test_non_zero(shape):
    for share in (0, 0.3, 1):
        check("NonZero", np.asarray(RANDOM.random(shape) < share, np.float32))


def test_a_shape_that_follows_from_data_follows_it_in_each_run():
    model, _ = build("Compress", [noise(6, 2), np.zeros(5, bool)], {"axis": 0}, inputs=(0, 1))
    session = support.on_device(model)
    for _ in range(8):
        x, condition = noise(6, 2), RANDOM.random(5) < 0.5
        (y,) = session.run(None, {"x0": x, "x1": condition})
        np.testing.assert_array_equal(y, x[:5][condition])


@pytest.mark.parametrize(("most", "least"), [(0, None), (7, 0.5), (2**62, None), (9, 9.0)])
@pytest.mark.parametrize("centred", [0, 1])
def test_suppression(most, least, centred):
    boxes, scores = np.abs(noise(2, 300, 4)), np.round(noise(2, 3, 300), 1)
    check("NonMaxSuppression", boxes, scores, [most], 0.3, least, center_point_box=centred)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding):
    for rank, aligned in itertools.product([2] if mode == "cubic" else [2, 3], [0, 1]):
        x, grid = noise(2, 3, *[4, 5, 6][:rank]), noise(2, *[3, 7, 2][:rank], rank, scale=1.5)
        check("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligned)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 1), (1, 0), (2, 0)])
def test_stft(parts, onesided):
    window = None if parts == 2 else np.hanning(20).astype("f")
    lengths = np.array(5), window, np.array(20)
    check("STFT", noise(2, 103, parts), *lengths, onesided=onesided, tolerance=1e-4)


def test_local_response():
    check("LRN", noise(2, 7, 3, 4, scale=9), size=5, alpha=0.01, beta=0.6, bias=2.0)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.5}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1, "clip": 0.7}),
        ("LSTM", 4, {"activations": ["Tanh", "Relu", "Sigmoid"]}),
    ],
)
def test_recurrent(operator, gates, attributes, direction):
    sides, width = 1 + (direction == "bidirectional"), 20
    attributes = {key: it * sides if key == "activations" else it for key, it in attributes.items()}
    weights = [noise(sides, gates * width, it, scale=0.3) for it in (6, width)]
    states = [noise(sides, 3, width) for _ in range(1 + (operator == "LSTM"))]
    rest = [noise(sides, 2 * gates * width), i32([5, 2, 0]), *states]
    rest += [noise(sides, 3 * width)] * (operator == "LSTM")
    attributes |= {"hidden_size": width, "direction": direction}
    for extra, inputs in [([], (0,)), (rest, (0, 1, 2, 4))]:
        operands, outputs = [noise(5, 3, 6), *weights, *extra], range(1 + len(states))
        check(operator, *operands, outputs=outputs, inputs=inputs, **attributes)


def test_quantized_lstm():
    weights = [RANDOM.integers(-60, 60, (2, it, 32), np.int8) for it in (6, 8)]
    scale, zero = np.abs(noise(2, 32, scale=0.01)), np.zeros((2, 32), np.int8)
    operands = [noise(5, 1, 6), *weights, noise(2, 64), *[None] * 4, scale, zero, scale, zero]
    attributes = {"hidden_size": 8, "direction": "bidirectional"}
    check(f"{MS}DynamicQuantizeLSTM", *operands, outputs=(0, 1, 2), tolerance=1e-3, **attributes)


def test_random_numbers_follow_from_the_seed_and_the_run():
    def runs(operator, **attributes):
        model, _ = build(operator, [], attributes | {"shape": [100_000]}, inputs=())
        session = support.on_device(model)
        return np.array([session.run(None, {})[0] for _ in range(2)])

    def split_mix(seed, index):
        z = (seed + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
            z = (z ^ z >> shift) * factor % 2**64
        return z

    bits = int(np.float32(5).view(np.uint32))
    expected = [[split_mix(split_mix(bits, run), at) >> 40 for at in range(9)] for run in (0, 1)]
    assert (runs("RandomUniform", seed=5.0)[:, :9] * 2**24).tolist() == expected
    uniform, normal = (
        runs("RandomUniform", low=2.0, high=6.0),
        runs("RandomNormal", mean=1.0, scale=3.0),
    )
    assert 2 <= uniform.min() < 2.001 < 5.999 < uniform.max() <= 6
    assert [normal.mean(), normal.std()] == pytest.approx([1, 3], abs=0.03)
    assert np.mean(abs(normal - 1) < 3) == pytest.approx(0.6827, abs=0.005)
    assert abs(np.corrcoef(normal)[0, 1]) < 0.02


def test_a_shape_may_be_random():
    graph = Graph()
    coins = graph.op("Bernoulli", graph.input("p", np.float32, [1000]))
    session = support.on_device(graph.model(coins=coins, heads=graph.op("NonZero", coins)))
    counts = set()
    for _ in range(5):
        coins, heads = session.run(None, {"p": np.full(1000, 0.25, np.float32)})
        np.testing.assert_array_equal(heads, np.nonzero(coins))
        counts.add(heads.size)
    assert len(counts) > 1
    assert 200 < min(counts) < max(counts) < 300


def test_gelus_and_normalisations():
    x, vectors = noise(2, 5, 16), [noise(16) for _ in range(3)]
    check(f"{MS}Gelu", x)
    check(f"{MS}QuickGelu", x, alpha=1.3)
    for operator in ("BiasGelu", "FastGelu"):
        check(MS + operator, x, vectors[0])
    check("SimplifiedLayerNormalization", x, vectors[0], epsilon=0.1)
    for operator, count in [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]:
        check(MS + operator, x, noise(2, 5, 16), *vectors[:count], outputs=(0, 3), epsilon=0.1)
    ids = [RANDOM.integers(0, it, (2, 5), np.int32) for it in (9, 2, 7)]
    tables, mask = [noise(it, 16) for it in (9, 7, 2)], i32([[1, 1, 1, 0, 0], [1] * 5])
    for last in ([], [mask, ids[2]]):
        operands = [*ids[:2], *tables, *vectors[:2], *last]
        check(f"{MS}EmbedLayerNormalization", *operands, outputs=(0, 1, 2))
    quantized = [bytes_of(*it.shape) for it in [*tables, *vectors[:2]]]
    operands = [*ids[:2], *quantized, mask, 0.01, 0.02, 0.03, 0.04, 0.05, *bytes_of(5)]
    check(f"{MS}QEmbedLayerNormalization", *operands, outputs=(0, 1))


@pytest.mark.parametrize("flag", ["transA", "transB", "transBatchA", "transBatchB"])
def test_fused_matmul(flag):
    check(f"{MS}FusedMatMul", noise(3, 3, 3), noise(3, 3, 3), alpha=0.5, **{flag: 1})


def test_integer_products():
    weights, scale, zero = bytes_of(20, 9), np.abs(noise(9, scale=0.01)), bytes_of(9)
    check(f"{MS}DynamicQuantizeMatMul", noise(2, 3, 20), weights, scale, zero, noise(9))
    operands = [bytes_of(2, 3, 20), weights, 0.01, scale, np.uint8(100), zero, noise(9)]
    check(f"{MS}MatMulIntegerToFloat", *operands)
    operands = [bytes_of(2, 5, 20), bytes_of(20, 24), noise(24), 0.003, 0.004, i32([5, 3])]
    check(f"{MS}QAttention", *operands, np.uint8(120), np.uint8(130), num_heads=2)


@pytest.mark.parametrize("mask", [None, (2,), (4,), (2, 8), (2, 5, 8)])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(mask, causal):
    given = {None: None, (2,): i32([8, 6]), (4,): i32([8, 6, 1, 0])}
    mask = (
        given[mask]
        if mask in given
        else i32(np.arange(8) != RANDOM.integers(1, 8, (*mask[:-1], 1)))
    )
    x, bias, past = noise(2, 5, 12), noise(2, 1, 5, 8), noise(2, 2, 3, 3, 4)
    attributes = {"num_heads": 3, "unidirectional": causal, "tolerance": 1e-4}
    operands = [x, noise(12, 36, scale=0.3), noise(36), mask, past]
    check(f"{MS}Attention", *operands, outputs=(0, 1), **attributes)
    if mask is None or mask.shape != (4,):
        operands = [x, noise(2, 5, 12), noise(2, 5, 12), noise(36), mask, bias, *past]
        check(f"{MS}MultiHeadAttention", *operands, outputs=(0, 1, 2), scale=0.3, **attributes)


def test_the_cpu_providers_own_corners():
    x, longer = noise(2, 3, 8), noise(2, 5, 8)
    check(f"{MS}MultiHeadAttention", x, longer, longer, num_heads=2, unidirectional=1)
    check(f"{MS}MultiHeadAttention", x, x, x, None, i32([3, 2, 0, 3, 6, 0, 3, 6]), num_heads=2)
    partly = {"num_heads": 2, "rotary_embedding_dim": 8}
    check(f"{MS}RotaryEmbedding", noise(1, 3, 32), [2], noise(9, 8), noise(9, 8), **partly)
    check("AffineGrid", noise(1, 2, 3), [1, 1, 1, 4], align_corners=1)
    padded = [noise(2, 4, 16), noise(2, 4, 8), noise(2, 4, 8), None, None, i32([3, 1]), i32(4)]
    check(f"{MS}GroupQueryAttention", *padded, outputs=(0, 1, 2), num_heads=2, kv_num_heads=1)


def test_attention_with_other_widths_and_keys_by_head():
    operands = [noise(2, 5, 7), noise(7, 28), noise(28), None, None, noise(2, 2, 5, 5)]
    check(f"{MS}Attention", *operands, num_heads=2, qkv_hidden_sizes=[8, 8, 12], tolerance=1e-4)
    operands = [noise(2, 1, 8), noise(2, 2, 600, 4), noise(2, 2, 600, 4)]
    check(f"{MS}MultiHeadAttention", *operands, num_heads=2)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary(interleaved):
    tables, operator = [noise(30, 4), noise(30, 4)], f"{MS}RotaryEmbedding"
    positions = RANDOM.integers(0, 30, (2, 5))
    check(operator, noise(2, 5, 24), [3], *tables, interleaved=interleaved)
    check(operator, noise(2, 3, 5, 8), positions, *tables, interleaved=interleaved)
    partly = {"num_heads": 2, "rotary_embedding_dim": 8, "interleaved": interleaved}
    check(operator, noise(2, 5, 24), positions, *tables, **partly)


@pytest.mark.parametrize(
    ("queries", "room", "lengths"),
    [(6, 0, [6, 6]), (1, 8, [9]), (1, 8, [9, 4]), (3, 8, [11]), (1, 20, [7]), (1, 700, [701])],
)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"do_rotary": 1, "local_window_size": 3},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0, "scale": 0.4},
        {"smooth_softmax": 1},
    ],
    ids=lambda it: "+".join(it),
)
def test_grouped_queries(queries, room, lengths, attributes):
    batch, total = len(lengths), max(lengths)
    past = noise(2, batch, 2, room, 16)
    for row, length in enumerate(lengths):
        past[:, row, :, length - queries :] = 0
    parts = [noise(batch, queries, heads * 16) for heads in (6, 2, 2)]
    rest = [*past, i32(lengths) - 1, i32(total)]
    rest += [noise(800, 8), noise(800, 8)] if "do_rotary" in attributes else [None] * 2
    sink = noise(6) if "smooth_softmax" in attributes else None
    extras = [None, noise(batch, 1, queries, total), sink]
    attributes = attributes | {"num_heads": 6, "kv_num_heads": 2, "tolerance": 1e-4}
    for operands in [[*parts, *rest], [np.concatenate(parts, 2), None, None, *rest, *extras]]:
        check(
            f"{MS}GroupQueryAttention", *operands, outputs=(0, 1, 2), inputs=range(7), **attributes
        )


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("k", "block"), [(16, 16), (100, 32), (2500, 128), (300, 256)])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_matmul_by_bits(bits, k, block, zeros):
    blocks, per_byte, columns = -(-k // block), 8 // bits, 70

    def unpack(packed):
        numbers = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
        return numbers.reshape(columns, -1).astype(float)

    weights, scales = bytes_of(columns, blocks, block // per_byte), noise(columns, blocks)
    given = {"packed": bytes_of(columns, -(-blocks // per_byte)), "float": noise(columns, blocks)}
    zero = given.get(zeros, np.full((1, blocks), 2 ** (bits - 1)))
    zero = unpack(zero)[:, :blocks] if zeros == "packed" else zero
    matrix = (unpack(weights) - zero.repeat(block, 1)) * scales.repeat(block, 1)
    for rows in [(1, 1), (2, 7)]:
        x, bias = noise(*rows, k, scale=2.0**-bits), noise(columns)
        operands = [x, weights, scales, given.get(zeros), None, bias]
        attributes = {"K": k, "N": columns, "bits": bits, "block_size": block}
        model, feeds = build(f"{MS}MatMulNBits", operands, attributes)
        (actual,) = support.on_device(model).run(None, feeds)
        support.assert_same(actual, (x @ matrix[:, :k].T + bias).astype("f"), 1e-4, 1e-3)
    if bits == 4:
        check(f"{MS}MatMulNBits", *operands, tolerance=1e-3, **attributes)


@pytest.mark.parametrize(("k", "block"), [(32, 32), (2560, 128), (9216, 256)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_matmul_by_bits_rounds_as_the_cpu_does(k, block, has_zeros):
    blocks, columns = k // block, 70
    parameters = [bytes_of(columns, blocks, block // 2), noise(columns, blocks, scale=k**-0.5)]
    parameters.append(bytes_of(columns, -(-blocks // 2)) if has_zeros else None)
    attributes = {"K": k, "N": columns, "bits": 4, "block_size": block, "tolerance": 1e-3}
    for x in [noise(1, k), noise(2, 7, k)]:
        exact, rounded = (
            check(f"{MS}MatMulNBits", x, *parameters, accuracy_level=level, **attributes)[0]
            for level in (1, 4)
        )
        assert 0.01 < np.abs(exact - rounded).max() < 0.5


@pytest.mark.parametrize(("batch", "queries"), [(1, 1), (1, 40), (2, 1), (2, 40)])
def test_grouped_queries_past_512_keys_are_one_command(batch, queries, monkeypatch, capfd):
    parts = [noise(batch, queries, heads * 16) for heads in (6, 2, 2)]
    total = 700 + queries
    rest = [*noise(2, batch, 2, 700, 16), i32([total - 1] * batch), i32(total)]
    monkeypatch.setenv("VNPU_PROFILE", "1")
    if batch > 1 and queries > 1:
        parts = [noise(batch, total, heads * 16) for heads in (6, 2, 2)]
        rest[:2] = noise(2, batch, 2, 0, 16)
    attributes = {"num_heads": 6, "kv_num_heads": 2, "inputs": range(7), "outputs": (0, 1, 2)}
    check(f"{MS}GroupQueryAttention", *parts, *rest, **attributes)
    commands = capfd.readouterr().err
    assert commands.count(" Attention {") == 1
    assert "MatMul" not in commands


def nibbles(dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(info.min, info.max + 1, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_narrow_weights(dtype, has_zeros, monkeypatch, capfd):
    def operands(shape, blocks):
        return [
            nibbles(dtype, *shape),
            noise(*blocks),
            nibbles(dtype, *blocks) if has_zeros else None,
        ]

    indices = np.array([[3, -1], [0, 17]])
    for shape, axis in itertools.product([(37, 48), (37, 35)], [0, 1]):
        blocks = [3 if d == axis else extent for d, extent in enumerate(shape)]
        data, *parameters = operands(shape, blocks)
        check("DequantizeLinear", data, *parameters, inputs=(), axis=axis, block_size=16)
        for along in (0, 1):
            attributes = {"gather_axis": along, "quantize_axis": axis, "block_size": 16}
            check(
                f"{MS}GatherBlockQuantized", data, indices, *parameters, inputs=(1,), **attributes
            )

    graph, feeds = Graph(), {"x": noise(3, 37)}
    weights = graph.op("DequantizeLinear", *operands((37, 9), (3, 9)), axis=0, block_size=16)
    model = graph.model(y=graph.op("MatMul", graph.input("x", np.float32, [3, 37]), weights))
    monkeypatch.setenv("VNPU_PROFILE", "1")
    (actual,) = support.on_device(model).run(None, feeds)
    support.assert_same(
        actual, support.on_cpu(model, optimize=False).run(None, feeds)[0], 1e-4, 1e-4
    )
    assert "MatMulBits" in capfd.readouterr().err


@pytest.mark.parametrize("bits", [4, 8])
def test_gather_from_bytes(bits):
    for zeros in [None, bytes_of(9, -(-3 * bits // 8))]:
        operands = [bytes_of(9, 6 * bits), np.array([[8, 0], [-2, 9]]), noise(9, 3), zeros]
        check(f"{MS}GatherBlockQuantized", *operands, inputs=(1,), bits=bits, block_size=16)

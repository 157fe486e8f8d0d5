# SPDX-License-Identifier: MIT
"""Chips that ask for f16 or for fixed shapes, and operators that the user refuses."""

import re

import models
import numpy as np
import pytest
import support
from graphs import Graph

LEAST = np.finfo(np.float32).min


@pytest.fixture
def f16(monkeypatch, capfd):
    """Makes the chip ask for f16. Gives the nodes that have been named since the last call."""
    monkeypatch.setenv("VNPU_MODEL_CHIP", "precision=f16")
    return lambda: re.findall(r"^vnpu: in f16, (.*) is the first", capfd.readouterr().err, re.M)


def rounded(array):
    return np.asarray(array).astype(np.float16).astype(np.float32)


def session_of(formula, shape=("n",), **settings):
    graph = Graph()
    y = formula(graph, graph.input("x", np.float32, shape))
    session = support.on_device(graph.model(y=y), optimize=False, **settings)
    return lambda x: session.run(None, {"x": np.array(x, np.float32)})[0]


@pytest.mark.parametrize("engines", ["1", "3"])
def test_weights_and_each_result_are_rounded(f16, engines):
    x, scale, bias = np.random.default_rng(1).standard_normal((3, 50_000), np.float32)
    run = session_of(
        lambda g, x: g.op("Add", g.op("Mul", g.op("Mul", x, scale), 0.1), bias), engines=engines
    )
    product = rounded(rounded(rounded(x) * rounded(scale)) * rounded(0.1))
    np.testing.assert_array_equal(run(x), rounded(product + rounded(bias)))
    assert f16() == []


def test_sums_are_kept_in_f32(f16):
    # In f16 the first sum would stop at 2048, and the second would overflow halfway.
    weights = np.stack([np.ones(4000), np.repeat([100, -100], 2000)], axis=1).astype(np.float32)
    run = session_of(lambda g, x: g.op("MatMul", x, weights), [1, 4000])
    assert run(np.ones((1, 4000))).tolist() == [[4000, 0]]
    assert f16() == []


def test_an_overflow_inside_what_f32_would_fuse_is_named_once(f16):
    weights = np.full((2, 64), 200, np.float32)
    run = session_of(
        lambda g, x: g.op("Tanh", g.op("Mul", g.op("MatMul", x, weights), 1e-3)), [1, 2]
    )
    run([[1, 1]])
    assert f16() == []
    for _ in range(2):
        assert np.isfinite(run([[200, 200]])).all()
    assert f16() == ['MatMul "matmul0"']


def test_a_session_that_is_split_by_the_cpu_names_one_node(f16, monkeypatch):
    monkeypatch.setenv("VNPU_REFUSE", "Tanh")

    def overflow(g, x):
        return g.op("Mul", g.op("Mul", x, 1000.0), 1000.0)

    session_of(lambda g, x: overflow(g, g.op("Tanh", overflow(g, x))), cpu=True)([1])
    assert f16() == ['Mul "mul1"']


@pytest.mark.parametrize(
    ("formula", "x", "named"),
    [
        (lambda g, x: g.op("Relu", x), [1e6], ['Cast "x"']),
        (lambda g, x: g.op("Mul", x, 1e5), [1e-3], ['Mul "mul0"']),
        (lambda g, x: g.op("Sqrt", g.op("Neg", x)), [1], ['Sqrt "sqrt1"']),
        (lambda g, x: g.op("Div", x, g.op("Mul", x, x)), [1e-5], ['Div "div1"']),
        (lambda g, x: g.op("Exp", g.op("Neg", x)), [-np.inf], []),
        (lambda g, x: g.op("Add", x, -np.inf), [1], []),
        (lambda g, x: g.op("Mul", x, x), [], []),
    ],
)
def test_only_a_node_with_finite_inputs_is_named(f16, formula, x, named):
    session_of(formula)(x)
    assert f16() == named


@pytest.mark.parametrize("least", [LEAST, np.full(2, LEAST)], ids=["number", "array"])
def test_a_mask_raises_no_alarm(f16, least):
    scores = np.full(2, -100, np.float32)

    def formula(g, x):
        mask = g.op("Mul", x, least)
        return g.op("Softmax", g.op("Add", g.op("Add", mask, mask), scores))

    assert session_of(formula)([0, 1]).tolist() == [1, 0]
    assert f16() == []


def test_sizes_stay_exact(f16):
    def formula(g, x):
        length = g.op("Cast", g.op("Mul", g.op("Cast", g.op("Shape", x), to=1), 0.5), to=7)
        scales = np.array([1.0001], np.float32)
        return g.op("Resize", g.op("Slice", x, [0], length), None, scales)

    assert session_of(formula)(np.zeros(140_002)).shape == (70_008,)
    assert f16() == []


@pytest.mark.parametrize(
    ("name", "feeds"),
    [
        ("minilm", support.tokens(3, 40)),
        ("resnet18", {"image": np.random.default_rng(1).normal(size=(1, 3, 96, 96)).astype("f")}),
    ],
    ids=["minilm", "resnet18"],
)
def test_a_model_that_suits_f16_raises_no_alarm(f16, name, feeds):
    (actual,) = support.on_device(models.path(name)).run(None, feeds)
    (expected,) = support.on_cpu(models.path(name)).run(None, feeds)
    assert 1e-5 < np.abs(actual - expected).max() / np.abs(expected).max() < 2e-2
    assert f16() == []


@pytest.mark.large
def test_flan_t5_overflows(f16, monkeypatch):
    path = models.path("flan-t5-encoder")
    # "translate English to German: The house is wonderful."
    feeds = {"input_ids": np.array([[13959, 1566, 12, 2968, 10, 37, 629, 19, 1627, 5, 1]])}
    (expected,) = support.on_cpu(path).run(None, feeds)
    support.on_device(path).run(None, feeds)
    # The square in a normalisation, of a residual that has grown past 256.
    assert f16() == ['Pow "pow47"']
    monkeypatch.delenv("VNPU_MODEL_CHIP")
    support.assert_same(support.on_device(path).run(None, feeds)[0], expected, 1e-4, 1e-4)


def refusals(tmp_path):
    """Runs a graph that has a fixed and a varying shape, and gives the lines of its report."""
    graph, report = Graph(), tmp_path / "report"
    fixed = graph.op("Neg", graph.op("Relu", graph.input("x", np.float32, [2])))
    y = graph.op("Add", fixed, graph.input("rows", np.float32, ["n", 2]))
    session = support.on_device(graph.model(y=y), cpu=True, report=str(report))
    feeds = {"x": np.array([-1, 2], np.float32), "rows": np.ones((1, 2), np.float32)}
    assert session.run(None, feeds)[0].tolist() == [[1, -1]]
    lines = dict(line.split("\t", 1) for line in report.read_text().splitlines())
    on_cpu = [op for on_device, ops in support.placement(session) if not on_device for op in ops]
    assert set(on_cpu) - {"Identity"} == set(lines) - {"Identity"}
    return lines


def test_static_shapes(monkeypatch, tmp_path):
    monkeypatch.setenv("VNPU_MODEL_CHIP", "shapes=static")
    lines = refusals(tmp_path)
    assert lines["Add"] == 'add2\tthe chip has shapes=static, and the shape of "rows" is not fixed'
    assert not {"Relu", "Neg"} & set(lines)


@pytest.mark.parametrize("text", ["Relu,Add", " relu, ADD,\r\n", "\ufeffNe\nRelu\nAdd\nLSTM"])
def test_refused_operators(monkeypatch, tmp_path, text):
    monkeypatch.setenv("VNPU_REFUSE", text)
    reason = "VNPU_REFUSE names the operator"
    assert refusals(tmp_path) == {"Relu": f"relu0\t{reason}", "Add": f"add2\t{reason}"}

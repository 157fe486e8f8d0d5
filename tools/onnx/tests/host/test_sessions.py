# SPDX-License-Identifier: MIT
"""What sessions do beyond arithmetic: partitions, caches, threads, bindings and errors."""

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import support
from graphs import Graph
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

RANDOM = np.random.default_rng(0)
PR_SET_THP_DISABLE = 41
WEIGHTS = RANDOM.standard_normal((64, 64), np.float32)


def layer() -> bytes:
    """`relu(x @ WEIGHTS)`, for any number of rows."""
    graph = Graph()
    x = graph.input("x", np.float32, ["rows", 64])
    return graph.model(y=graph.op("Relu", graph.op("MatMul", x, WEIGHTS)))


def rows(count: int) -> support.Array:
    """An input for `layer`."""
    return RANDOM.standard_normal((count, 64), np.float32)


def commands(capfd: pytest.CaptureFixture[str]) -> list[str]:
    """The names of the commands that have run since the last call."""
    return [line.split()[2] for line in capfd.readouterr().err.splitlines()]


def test_nodes_left_to_the_cpu_are_reported(tmp_path: Path) -> None:
    graph = Graph()
    x = graph.op("Relu", graph.input("x", np.float32, [4, 4]))
    wide = graph.op("Cast", graph.op("Cast", graph.op("Det", x), to=11), to=7)
    y = graph.op("Add", graph.op("Exp", x), graph.op("Cast", graph.op("Neg", wide), to=1))
    model, feeds = graph.model(y=y), {"x": 9 * WEIGHTS[:4, :4] / 4}
    session = support.on_device(model, cpu=True, report=str(tmp_path / "report"))
    support.assert_same(session.run(None, feeds)[0], support.on_cpu(model).run(None, feeds)[0])
    parts = sorted(sorted(ops) for on_device, ops in support.placement(session) if on_device)
    assert parts == [["Add", "Cast", "Neg"], ["Exp", "Relu"]]
    report = (tmp_path / "report").read_text()
    assert "Det\tdet1\tthe operator is not supported\n" in report
    assert "the chip has no float64" in report


def test_branches_use_values_from_outside() -> None:
    graph = Graph()
    x, weights = graph.op("Neg", graph.input("x", np.float32, [64, 64])), graph.value(WEIGHTS)
    branches = {
        f"{name}_branch": onnx.helper.make_graph(
            [onnx.helper.make_node(operator, [x, weights], [name])],
            name,
            [],
            [onnx.helper.make_tensor_value_info(name, 1, [64, 64])],
        )
        for name, operator in [("then", "MatMul"), ("else", "Add")]
    }
    model = graph.model(y=graph.op("Relu", graph.op("If", graph.input("c", bool, []), **branches)))
    device, cpu = support.on_device(model, cpu=True), support.on_cpu(model)
    for condition in [True, False]:
        feeds = {"x": rows(64), "c": np.array(condition)}
        support.assert_same(device.run(None, feeds)[0], cpu.run(None, feeds)[0], atol=1e-4)


def test_weights_are_packed_once_and_steps_are_fused(
    capfd: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    session = support.on_device(layer())
    monkeypatch.setenv("VNPU_PROFILE", "1")
    session.run(None, {"x": rows(3)})
    assert commands(capfd) == ["Pack", "MatMul"]
    session.run(None, {"x": rows(5)})
    assert commands(capfd) == ["MatMul"]


@pytest.mark.parametrize(
    ("keys", "axis", "shown", "expected"),
    [
        (512, -1, False, ["Attention"]),
        (9, -1, True, ["MatMul", "Rows", "Attention"]),
        (513, -1, False, ["Attention"]),
        (9000, -1, False, ["Attention"]),
        (9, -2, False, ["MatMul", "Rows", "MatMul"]),
    ],
)
def test_attention_is_one_command_where_it_can_be(
    capfd: pytest.CaptureFixture[str],
    monkeypatch: pytest.MonkeyPatch,
    keys: int,
    axis: int,
    shown: bool,
    expected: list[str],
) -> None:
    shapes = {"q": [2, 3, 9, 16], "k": [2, 3, 16, keys], "v": [2, 3, keys, 5], "mask": [keys]}
    graph = Graph()
    q, k, v, mask = (graph.input(name, np.float32, [*shape]) for name, shape in shapes.items())
    scores = graph.op("Add", graph.op("Div", graph.op("MatMul", q, k), 4.0), mask)
    weights = graph.op("Softmax", scores, axis=axis)
    model = graph.model(y=graph.op("MatMul", weights, v), **({"w": weights} if shown else {}))
    feeds = {name: RANDOM.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    session = support.on_device(model)
    monkeypatch.setenv("VNPU_PROFILE", "1")
    results = session.run(None, feeds)
    assert [name for name in commands(capfd) if name != "Convert"] == expected
    for result, right in zip(results, support.on_cpu(model).run(None, feeds), strict=True):
        support.assert_same(result, right)


def test_f16_is_rounded_only_where_its_bits_show() -> None:
    graph = Graph()
    x, unit = graph.input("x", np.float16, [2]), np.eye(2, dtype=np.float16)
    large, shown, copied = (graph.op("MatMul", x, it * unit) for it in (4, 8, 16))
    model = graph.model(
        kept=graph.op("Div", large, np.float16(4)),
        shown=shown,
        after_shown=graph.op("Div", shown, np.float16(8)),
        copied=graph.op("Div", graph.op("Concat", copied, axis=0), np.float16(16)),
    )
    results = support.on_device(model, optimize=False).run(None, {"x": np.float16([1, 32768])})
    assert [it.tolist() for it in results] == [[1, 32768], [8, np.inf], [1, np.inf], [1, np.inf]]


def test_a_shape_that_depends_on_data_is_lowered_once_for_each_value(
    capfd: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    graph = Graph()
    greatest = graph.op("ReduceMax", graph.input("x", np.float32, [3]))
    ones = graph.op("Expand", 1.0, graph.op("Cast", greatest, to=7))
    session = support.on_device(graph.model(y=ones))
    monkeypatch.setenv("VNPU_PROFILE", "1")

    def is_lowered(length: int) -> bool:
        (y,) = session.run(None, {"x": np.array([0, length, 0], np.float32)})
        assert y.tolist() == [1] * length
        return "Reduce" in commands(capfd)

    assert [is_lowered(length) for length in [2, 5, 2, 5]] == [True, True, False, False]
    # The cache is bounded, and keeps what is in use.
    for length in range(10, 110):
        assert is_lowered(length)
        assert not is_lowered(2)
    assert is_lowered(5)


def test_a_bad_index_is_an_error_and_the_session_goes_on() -> None:
    graph = Graph()
    model = graph.model(y=graph.op("Gather", WEIGHTS, graph.input("i", np.int64, [2])))
    session = support.on_device(model)
    with pytest.raises(Fail, match='Gather "gather0": an index is out of range'):
        session.run(None, {"i": np.array([3, 64])})
    support.assert_same(session.run(None, {"i": np.array([3, -64])})[0], WEIGHTS[[3, 0]])


@pytest.mark.parametrize(
    ("operator", "other", "message"),
    [
        ("Add", np.ones([4], np.float32), r"shapes \[2, 3\] and \[4\] do not broadcast"),
        ("MatMul", np.ones([4, 2], np.float32), r"cannot multiply matrices of shapes \[2, 3\] and"),
        ("Reshape", np.array([4, -1]), r"cannot reshape \[2, 3\] to \[4, -1\]"),
        ("ReduceSum", np.array([2]), "axis 2 is out of range for rank 2"),
        ("Tile", np.array([1 << 20, 1 << 20]), "has more than 2147483647 elements"),
    ],
)
def test_bad_shapes_name_the_node(operator: str, other: support.Array, message: str) -> None:
    graph = Graph()
    x, y = (
        graph.input("x", np.float32, [None] * 2),
        graph.input("y", other.dtype, [None] * other.ndim),
    )
    session = support.on_device(graph.model(z=graph.op(operator, x, y)))
    with pytest.raises(Fail, match=f'vnpu: {operator} "{operator.lower()}0": .*{message}'):
        session.run(None, {"x": np.ones([2, 3], np.float32), "y": other})


@pytest.mark.parametrize(
    ("engines", "message"), [("9", "from 1 to 8"), ("0", "from 1 to 8"), ("all", "not a number")]
)
def test_a_bad_option_is_an_error_not_a_fallback(engines: str, message: str) -> None:
    options = ort.SessionOptions()
    options.add_provider_for_devices(support.devices(), {"engines": engines})
    with pytest.raises(Fail, match=message):
        ort.InferenceSession(layer(), options)


def test_an_unknown_option_is_an_error_not_a_fallback() -> None:
    options = ort.SessionOptions()
    options.add_provider_for_devices(support.devices(), {"engine": "2"})
    with pytest.raises(Fail, match='no option "engine"; the options are engines and report'):
        ort.InferenceSession(layer(), options)
    # With no node for the device there is nothing to compile, so the first run has to tell.
    graph = Graph()
    model = graph.model(y=graph.op("Det", graph.input("x", np.float32, [64, 64])))
    with pytest.raises(Fail, match='no option "engine"'):
        ort.InferenceSession(model, options).run(None, {"x": WEIGHTS})


def test_a_report_that_cannot_be_written_is_an_error_not_a_fallback(tmp_path: Path) -> None:
    graph = Graph()
    model = graph.model(y=graph.op("Neg", graph.op("Det", graph.input("x", np.float32, [2, 2]))))
    with pytest.raises(Fail, match="cannot write the report"):
        support.on_device(model, cpu=True, report=str(tmp_path / "absent/report"))


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_terminate_ends_a_run_and_the_session_goes_on(
    mode: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    graph = Graph()
    y = x = graph.input("x", np.float32, ["n", "n"])
    for _ in range(2000):
        y = graph.op("MatMul", y, x)
    options, stop = support.one_thread(optimize=False), ort.RunOptions()
    options.execution_mode = getattr(ort.ExecutionMode, mode)
    options.inter_op_num_threads = 2
    options.add_provider_for_devices(support.devices(), {})
    session = ort.InferenceSession(graph.model(y=y), options, enable_fallback=False)

    # The profile's first line shows that the run, which would take many seconds, has begun.
    monkeypatch.setenv("VNPU_PROFILE", "1")
    (reader, writer), stderr = os.pipe(), os.dup(2)

    def watch() -> None:
        with open(reader, "rb") as profile:
            for _ in profile:
                stop.terminate = True

    watcher = threading.Thread(target=watch)
    watcher.start()
    os.dup2(writer, 2)
    try:
        with pytest.raises(Fail, match="vnpu: the run was ended by its terminate flag"):
            session.run(None, {"x": np.eye(768, dtype=np.float32)}, stop)
    finally:
        os.dup2(stderr, 2)
        for descriptor in [stderr, writer]:
            os.close(descriptor)
        watcher.join()
    monkeypatch.delenv("VNPU_PROFILE")
    small = np.eye(128, dtype=np.float32)
    np.testing.assert_array_equal(session.run(None, {"x": small})[0], small)


def test_threads_get_their_solo_results() -> None:
    sessions = [support.on_device(layer()) for _ in range(3)]
    inputs = [rows(count % 7 + 1) for count in range(600)]
    solo = [sessions[0].run(None, {"x": x})[0] for x in inputs]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda i: sessions[i % 3].run(None, {"x": inputs[i]})[0], range(600))
        for result, expected in zip(results, solo, strict=True):
            np.testing.assert_array_equal(result, expected)


def test_bound_tensors_stay_on_the_device() -> None:
    session, expected = support.on_device(layer()), rows(4)
    value = ort.OrtValue.ortvalue_from_shape_and_type(expected.shape, np.float32, "npu")
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(expected)], [value])
    for _ in range(3):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", "npu")
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
        assert value.device_name() == "npu"
        (expected,) = session.run(None, {"x": expected})
    np.testing.assert_array_equal(value.numpy(), expected)


def test_external_weights(tmp_path: Path) -> None:
    path, x = tmp_path / "model.onnx", rows(2)
    onnx.save(onnx.load_from_string(layer()), path, save_as_external_data=True, location="weights")
    assert (tmp_path / "weights").stat().st_size == WEIGHTS.nbytes
    support.assert_same(support.on_device(path).run(None, {"x": x})[0], np.maximum(x @ WEIGHTS, 0))


def test_memory_stays_flat_over_100000_runs() -> None:
    session, inputs = support.on_device(layer()), [rows(count) for count in range(100)]

    def resident_after(runs: int) -> int:
        for run in range(runs):
            # One run in ten has a shape that has left the cache.
            session.run(None, {"x": inputs[1 if run % 10 else run // 10 % 100]})
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    # numpy asks for huge pages in the heap. khugepaged may then fill one in at any time, which
    # adds up to 2 MiB that nobody allocated.
    assert ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, [1, 0, 0, 0])) == 0
    before = resident_after(5000)
    assert resident_after(100_000) - before < 1 << 20

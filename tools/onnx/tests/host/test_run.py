# SPDX-License-Identifier: MIT
"""`vnpu run`: the files that it reads and writes, and what it says of those that do not fit."""

import importlib.util
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import pytest
import support
from graphs import Graph

X = np.arange(6, dtype=np.float32).reshape(2, 3)
EXPECTED = X[[1, 0]] * 2.5
Run = Callable[..., None]


def save(path: str, array: Any, version: tuple[int, int] | None = None) -> str:
    """Writes a .npy file."""
    with open(path, "wb") as file:
        np.lib.format.write_array(file, np.asanyarray(array), version)
    return path


@pytest.fixture
def run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Run:
    """Runs the command in a folder that has a model and its inputs x.npy, rows.npy and gain.npy."""
    spec = importlib.util.spec_from_file_location("run", support.CHECKOUT / "tools/onnx/run.py")
    assert spec and spec.loader
    command = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(command)
    # The plug-in is loaded already.
    monkeypatch.setattr(ort, "register_execution_provider_library", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    graph = Graph()
    x, rows = graph.input("x", np.float32, ["n", 3]), graph.input("rows", np.int32, [2])
    y = graph.op("Mul", graph.op("Gather", x, rows), graph.input("gain", np.float32, []))
    Path("model.onnx").write_bytes(graph.model(**{"out/y": y}))
    for name, array in [("x", X), ("rows", np.array([1, 0], np.int32)), ("gain", np.float32(2.5))]:
        save(f"{name}.npy", array)
    return lambda *arguments: command.main(["", *arguments])


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (X, (1, 0)),
        (X, (2, 0)),
        (X, (3, 0)),
        (np.asfortranarray(X), None),
        (X.astype(">f4"), None),
        (np.asfortranarray(X.astype(">f8")), None),
        (X.astype(np.float16), None),
        (X.astype(np.int64), None),
    ],
)
def test_each_form_of_npy(run: Run, array: support.Array, version: tuple[int, int] | None) -> None:
    save("a=b é.npy", array, version)
    run("model.onnx", f"gain={save('g.npy', 2.5)}", "a=b é.npy", save("rows.npy", [1, 0]))
    support.assert_same(np.load("out_y.npy"), EXPECTED)


def test_npz_in_and_out(run: Run) -> None:
    np.savez_compressed("named.npz", gain=2.5, rows=[1, 0], x=X)
    np.savez("numbered.npz", X, [1, 0], 2.5)
    run("model.onnx", "named.npz", "-o", "new/result.npz")
    support.assert_same(np.load("new/result.npz")["out/y"], EXPECTED)
    run("model.onnx", "numbered.npz", "-o", "result.npy")
    support.assert_same(np.load("result.npy"), EXPECTED)


def npy_bytes(array: Any) -> bytes:
    """What numpy.save writes."""
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x", npy_bytes(X.T), "x.npy holds float32[3, 2], for input x (float32[n, 3]): the shape"),
        ("x", npy_bytes(X + 1j), "holds complex64[2, 3], for input x (float32[n, 3]): the type"),
        ("x", npy_bytes(X.astype(float) * 1e300), "the value 1e+300 does not fit"),
        ("x", npy_bytes(X.astype(object)), "cannot read x.npy: Object arrays"),
        ("x", npy_bytes(X)[:-1], "cannot read x.npy"),
        ("x", b"1,2,3\n", "x.npy: it is not a .npy or .npz file"),
        ("x", b"", "x.npy: it is not a .npy or .npz file"),
        ("rows", npy_bytes([0.5, 1]), "for input rows (int32[2]): the value 0.5 does not fit"),
        ("rows", npy_bytes([1 << 32, 1]), "the value 4294967296 does not fit"),
        ("rows", npy_bytes([2, 1]), 'vnpu: Gather "gather0": an index is out of range'),
        ("gain", npy_bytes([1.0, 2.0]), "shapes [2, 3] and [2] do not broadcast"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_do_not_fit(run: Run, name: str, content: bytes, message: str) -> None:
    Path(f"{name}.npy").write_bytes(content)
    with pytest.raises(SystemExit) as stop:
        run("model.onnx", "x.npy", "rows.npy", "gain.npy")
    assert message in str(stop.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.onnx x.npy", "nothing is given for rows, gain; the model takes x (float32[n, 3]),"),
        ("model.onnx z=x.npy", "there is no input 'z'"),
        ("model.onnx x.npy x=x.npy", "input 'x' is given twice"),
        ("model.onnx lost.npy", "cannot read lost.npy: No such file"),
        ("model.onnx --device /dev/null", "/dev/null is not a vnpu device"),
        ("lost.onnx", "there is no model file lost.onnx"),
        ("x.npy", "x.npy failed"),
    ],
)
def test_bad_arguments(run: Run, arguments: str, message: str) -> None:
    with pytest.raises(SystemExit) as stop:
        run(*arguments.split())
    assert message in str(stop.value)


def test_nodes_left_to_the_cpu_are_listed(run: Run, capsys: pytest.CaptureFixture[str]) -> None:
    graph = Graph()
    y = graph.op("Relu", graph.op("Det", graph.input("x", np.float32, [2, 2])))
    Path("mixed.onnx").write_bytes(graph.model(y=y))
    run("mixed.onnx", save("square.npy", [[3, 0], [0, 2]]))
    assert "  Det det0: the operator is not supported\n" in capsys.readouterr().err
    assert np.load("y.npy") == 6
    with pytest.raises(SystemExit, match="does not run wholly on the device"):
        run("mixed.onnx", "square.npy", "--no-cpu")


def test_compare_puts_an_overflow_first(run, monkeypatch, capfd):
    monkeypatch.setenv("VNPU_MODEL_CHIP", "precision=f16")
    graph = Graph()
    third = graph.op("Div", graph.op("Neg", graph.input("x", np.float32, [2])), 3.0)
    y = graph.op("Sqrt", graph.op("Mul", third, third))
    Path("norm.onnx").write_bytes(graph.model(y=y))
    run("norm.onnx", save("big.npy", [1000, 1]), "--compare")
    printed = capfd.readouterr()
    rows = [line.split() for line in printed.out.split("NODE\n")[1].splitlines()]
    assert [row[1] for row in rows] == ["Mul", "Sqrt", "Identity", "Div", "Neg"]
    assert [float(row[0]) for row in rows] == [np.inf, np.inf, np.inf, 2.5e-4, 0]
    assert printed.err.count('in f16, Mul "mul2"') == 1


def test_the_variable_chooses_the_device_unless_the_option_does(run, monkeypatch):
    inputs = ["model.onnx", "x.npy", "rows.npy", "gain.npy"]
    monkeypatch.setenv("VNPU_DEVICE", "7")
    with pytest.raises(SystemExit, match="7 is not a vnpu device"):
        run(*inputs)
    run(*inputs, "--device", "model")
